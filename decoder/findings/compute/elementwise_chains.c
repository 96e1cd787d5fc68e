/* A chain is a stretch of one function's lines that launch only simple kernels, such as a multiply
 * or a mean. A line that launches anything else ends it. A helper with too few kernels of its own
 * counts as part of the line that calls it. */
#include "decoder/findings/compute/chains.h"

#include <stdlib.h>

#include "libkernalin/format/hash.h"

/* A fused kernel's time, in passes of the chain's cheapest kernel: it reads its inputs and writes
 * its result once, and has more arithmetic. */
#define FUSED_FORWARD_PASSES 1.4
#define FUSED_BACKWARD_PASSES 2.1
#define LEAST_LEFT 0.1
/* A kernel that is shorter than this part of the chain's longest works on a reduced tensor. */
#define LEAST_FULL_SIZE_SHARE 0.15

enum {
    LEAST_KERNELS = 3,
};

/* The lines of one call of a function that launch other work, as a list. */
struct other_line {
    uint64_t frame;
    uint32_t line;
    uint32_t next; /* an index plus one */
};

struct call {
    uint64_t key;
    uint32_t first;
};

struct finder {
    const struct kl_rule_input *input;
    struct kl_table other_lines;
    struct kl_table calls;
};

/* One kernel of a stretch, from one line, with all its grids. */
struct kernel {
    uint64_t key;
    uint64_t stretch;
    double runs;
    double ns;
};

struct stretch {
    uint64_t key;
    uint64_t source;
    unsigned kernels;
    unsigned full_kernels; /* of those, the full-sized */
    double ns;
    double forward_runs;
    double longest_ns; /* of one run */
    double cheapest_ns;
    double calls;
    bool has_backward;
    bool has_tanh;
    bool has_power;
    bool has_root;
    bool has_mean;
};

static bool is_link(const struct kl_placed_work *placed)
{
    enum kl_work_kind kind = placed->work->kind;
    return !placed->line.is_in_layer && (kind == KL_SIMPLE_WORK || kind == KL_COPYING_WORK);
}

static void mark_other_work(struct finder *finder, struct kl_function_line line)
{
    for (; line.frame && !kl_table_find(&finder->other_lines, line.frame);
         line = kl_calling_line(finder->input, line)) {
        struct call *call = kl_table_get(&finder->calls, line.call);
        struct other_line *other = kl_table_add(&finder->other_lines, line.frame);
        other->line = line.line;
        other->next = call->first;
        call->first = (uint32_t)finder->other_lines.count;
    }
}

/* The last line before this one that launches other work, or 0. */
static uint32_t start_of(const struct finder *finder, struct kl_function_line line)
{
    const struct call *call = kl_table_find(&finder->calls, line.call);
    uint32_t start = 0;
    for (uint32_t link = call ? call->first : 0; link;) {
        const struct other_line *other = kl_table_at(&finder->other_lines, link - 1);
        start = other->line < line.line && other->line > start ? other->line : start;
        link = other->next;
    }
    return start;
}

static struct stretch *stretch_of(const struct finder *finder, struct kl_table *stretches,
                                  struct kl_function_line line)
{
    uint32_t start = start_of(finder, line);
    struct stretch *stretch = kl_table_get(stretches, kl_hash_mix(line.call, start));
    stretch->source = kl_hash_mix(line.source, start);
    return stretch;
}

/* A cast on a line with other work is for that work, as under autocast. */
static bool joins(const struct finder *finder, const struct kl_placed_work *placed)
{
    return is_link(placed) && placed->line.frame &&
           (placed->work->kind == KL_SIMPLE_WORK ||
            !kl_table_find(&finder->other_lines, placed->line.frame));
}

static void note_kernel(struct stretch *stretch, const char *signature)
{
    stretch->kernels++;
    stretch->has_tanh |= kl_kernel_means(signature, KL_TAKES_TANH) != NULL;
    stretch->has_power |= kl_kernel_means(signature, KL_TAKES_POWER) != NULL;
    stretch->has_root |= kl_kernel_means(signature, KL_TAKES_ROOT) != NULL;
    stretch->has_mean |= kl_kernel_means(signature, KL_AVERAGES) != NULL;
}

static void add_to_stretch(struct stretch *stretch, struct kl_table *kernels,
                           const struct kl_placed_work *placed)
{
    const struct kl_work *work = placed->work;
    stretch->ns += work->ns;
    stretch->has_backward |= placed->is_backward;
    if (placed->is_backward || work->kind != KL_SIMPLE_WORK)
        return;
    struct kernel *kernel = kl_table_get(
        kernels, kl_hash_mix(stretch->key, (uint64_t)placed->stack << 32 | work->group->name.what));
    if (!kernel->stretch)
        note_kernel(stretch, work->signature);
    stretch->forward_runs += work->runs;
    kernel->stretch = stretch->key;
    kernel->runs += work->runs;
    kernel->ns += work->ns;
}

/* The kernel that runs least often of the full-sized ones gives the number of calls. */
static void find_passes(struct kl_table *stretches, const struct kl_table *kernels)
{
    for (size_t index = 0; index < kernels->count; index++) {
        const struct kernel *kernel = kl_table_at(kernels, index);
        struct stretch *stretch = kl_table_find(stretches, kernel->stretch);
        stretch->longest_ns = fmax(stretch->longest_ns, kernel->ns / kernel->runs);
        stretch->cheapest_ns = stretch->calls = INFINITY;
    }
    for (size_t index = 0; index < kernels->count; index++) {
        const struct kernel *kernel = kl_table_at(kernels, index);
        struct stretch *stretch = kl_table_find(stretches, kernel->stretch);
        if (kernel->ns / kernel->runs < LEAST_FULL_SIZE_SHARE * stretch->longest_ns)
            continue;
        stretch->full_kernels++;
        stretch->cheapest_ns = fmin(stretch->cheapest_ns, kernel->ns / kernel->runs);
        stretch->calls = fmin(stretch->calls, kernel->runs);
    }
}

static enum kl_meaning fix_for(const struct stretch *stretch)
{
    if (stretch->has_tanh && stretch->has_power && !stretch->has_mean && !stretch->has_root)
        return KL_HAND_WRITTEN_GELU;
    return stretch->has_root && stretch->has_mean && !stretch->has_tanh ? KL_HAND_WRITTEN_NORM
                                                                        : KL_HAND_WRITTEN_CHAIN;
}

static void add_to_chain(struct kl_table *chains, const struct stretch *stretch,
                         struct kl_work *work)
{
    double passes = FUSED_FORWARD_PASSES + (stretch->has_backward ? FUSED_BACKWARD_PASSES : 0);
    double left = passes * stretch->cheapest_ns * stretch->calls / stretch->ns;
    struct kl_chain *chain = kl_table_get(chains, stretch->source);
    chain->fix = fix_for(stretch);
    chain->kernels = round(stretch->forward_runs / stretch->calls);
    chain->unlike_kernels = stretch->full_kernels;
    kl_save(&chain->saving, work, fmax(left, LEAST_LEFT), false);
}

static struct kl_table list_stretches(const struct finder *finder, const kl_placed_works *works)
{
    struct kl_table stretches = KL_TABLE_OF(struct stretch);
    struct kl_table kernels = KL_TABLE_OF(struct kernel);
    KL_EACH_PLACED (works, placed) {
        if (joins(finder, placed))
            add_to_stretch(stretch_of(finder, &stretches, placed->line), &kernels, placed);
    }
    find_passes(&stretches, &kernels);
    kl_table_free(&kernels);
    return stretches;
}

static void fold_small_helpers(const struct finder *finder, kl_placed_works *works)
{
    struct kl_table stretches = list_stretches(finder, works);
    KL_EACH_PLACED (works, placed) {
        if (!joins(finder, placed) || kl_table_find(&finder->calls, placed->line.call) ||
            stretch_of(finder, &stretches, placed->line)->kernels >= LEAST_KERNELS)
            continue;
        placed->line = kl_calling_line(finder->input, placed->line);
        placed->line.is_in_layer = false;
    }
    kl_table_free(&stretches);
}

void kl_find_elementwise_chains(const struct kl_rule_input *input, kl_placed_works *works,
                                struct kl_table *chains)
{
    struct finder finder = {input, KL_TABLE_OF(struct other_line), KL_TABLE_OF(struct call)};
    KL_EACH_PLACED (works, placed) {
        if (!is_link(placed) && !placed->is_backward && placed->work->signature)
            mark_other_work(&finder, placed->line);
    }
    fold_small_helpers(&finder, works);
    struct kl_table stretches = list_stretches(&finder, works);
    KL_EACH_PLACED (works, placed) {
        const struct stretch *stretch =
            joins(&finder, placed) ? stretch_of(&finder, &stretches, placed->line) : NULL;
        if (stretch && stretch->full_kernels >= LEAST_KERNELS)
            add_to_chain(chains, stretch, placed->work);
    }
    kl_table_free(&stretches);
    kl_table_free(&finder.other_lines);
    kl_table_free(&finder.calls);
}
