#include "decoder/findings/summary/time_summary.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"

#define SLOW_FACTOR 1.5
#define LEAST_SLOW_NS (1.0 * KL_MS)
#define LEAST_TIMED_SHARE 0.8
/* Of a slow step's extra time, for one stretch of idleness to be named as its cause. */
#define LEAST_NAMED_SHARE 0.3

enum {
    LEAST_STEPS_FOR_SLOW = 5
};

struct group {
    uint64_t key;
    struct kl_consumer consumer;
    double largest_ns;
    const struct kl_source *largest;
};

static void add_to(struct kl_table *groups, uint64_t key, const struct kl_source *source,
                   const struct kl_consumer *part)
{
    struct group *group = kl_table_get(groups, key);
    group->consumer.ns += part->ns;
    group->consumer.backward_ns += part->backward_ns;
    group->consumer.count += part->count;
    if (part->ns >= group->largest_ns) {
        group->largest_ns = part->ns;
        group->largest = source;
        group->consumer.site = part->site;
    }
}

/* Kernels that differ only in their attributes, or in who reported them, are one. */
static uint64_t kernel_key(const struct kl_names *names, const struct kl_source_name *name)
{
    const struct kl_name *kernel =
        name->role == KL_ROLE_KERNEL ? kl_name(names, name->what, KL_NAME_KERNEL) : NULL;
    return (uint64_t)name->role << 40 |
           (uint64_t)(name->traits & (KL_TO_DEVICE | KL_TO_HOST)) << 32 |
           (kernel ? kernel->kernel.name : 0);
}

const char *kl_work_name(struct kl_sites *sites, const struct kl_source_name *name, bool whole)
{
    if (name->role == KL_ROLE_KERNEL)
        return kl_kernel_name(sites, (uint32_t)name->what, whole);
    if (name->role != KL_ROLE_COPY)
        return name->role == KL_ROLE_GRAPH ? "[CUDA graph]" : "[memset]";
    if (name->traits & (KL_TO_DEVICE | KL_TO_HOST))
        return name->traits & KL_TO_HOST ? "[copy to host]" : "[copy to device]";
    return "[copy on device]";
}

/* A range has the time of all within it, and once only if it is within another of its name. */
static void add_to_ranges(const struct kl_inquiry *inquiry, struct kl_table *groups,
                          const struct kl_source *source, const struct kl_consumer *part)
{
    const struct kl_table *paths = &inquiry->model->threads.paths;
    uint32_t seen[KL_MAX_RANGE_DEPTH];
    size_t count = 0;
    for (uint32_t id = source->name.range; id && count < KL_MAX_RANGE_DEPTH;) {
        const struct kl_range_path *path = kl_table_at(paths, id - 1);
        size_t first = 0;
        seen[count++] = path->name;
        while (seen[first] != path->name)
            first++;
        if (first == count - 1)
            add_to(groups, path->name, source, part);
        id = path->outer;
    }
}

static int largest_first(const void *left, const void *right)
{
    const struct group *one = left;
    const struct group *other = right;
    int order = KL_DESCENDING(one->consumer.ns, other->consumer.ns);
    return order ? order : KL_DESCENDING(other->key, one->key);
}

static void take_top(const struct kl_inquiry *inquiry, struct kl_table *groups, bool are_ranges,
                     struct kl_top *top)
{
    kl_sort(groups->entries, groups->count, sizeof(struct group), largest_first);
    for (; top->count < groups->count && top->count < KL_MAX_TOP; top->count++) {
        const struct group *group = kl_table_at(groups, top->count);
        struct kl_consumer *consumer = &top->item[top->count];
        *consumer = group->consumer;
        consumer->name = are_ranges ? kl_keep(inquiry->arena,
                                              kl_string(&inquiry->model->trace->names, group->key))
                                    : kl_work_name(inquiry->sites, &group->largest->name, false);
        consumer->signature =
            are_ranges ? NULL : kl_work_name(inquiry->sites, &group->largest->name, true);
    }
    kl_table_free(groups);
}

/* Backward work goes to the line of the forward pass that it is for. */
static struct kl_consumer part_of(const struct kl_inquiry *inquiry, const struct kl_source *source,
                                  enum kl_book book)
{
    const struct kl_source_sums *sums = &source->sums[book];
    struct kl_consumer part = {
        .site = kl_site_of(inquiry->sites, source->name.stack),
        .ns = kl_gpu_ns(source, book),
        .count = sums->runs > 0 ? sums->runs : sums->calls,
    };
    part.backward_ns = part.site.backward_node ? part.ns : 0;
    if (part.site.forward.file)
        part.site = kl_site_of(inquiry->sites, part.site.forward_stack);
    part.site.backward_node = NULL;
    return part;
}

enum kl_book kl_listed_book(const struct kl_time_view *view)
{
    return view->book->launches > 0 ? view->index : KL_BOOK_WARM_UP;
}

bool kl_lengths_are_known(const struct kl_timeline *timeline, enum kl_book book)
{
    const struct kl_table *sources = &timeline->sources;
    double launches = 0;
    double timed = 0;
    for (size_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        if (source->sums[book].runs > 0)
            return true;
        launches += source->name.role <= KL_ROLE_GRAPH ? source->sums[book].calls : 0;
        timed +=
            source->name.role <= KL_ROLE_GRAPH && source->is_timed ? source->sums[book].calls : 0;
    }
    return launches > 0 && timed >= LEAST_TIMED_SHARE * launches;
}

static void list_consumers(const struct kl_inquiry *inquiry, struct kl_time_account *account)
{
    const struct kl_table *sources = &inquiry->device->timeline.sources;
    enum kl_book book = kl_listed_book(inquiry->time);
    account->lists_are_warm_up = book == KL_BOOK_WARM_UP;
    if (!kl_lengths_are_known(&inquiry->device->timeline, book))
        return;
    struct kl_table kernels = KL_TABLE_OF(struct group);
    struct kl_table lines = kernels;
    struct kl_table ranges = kernels;
    account->work_ns = 0;
    for (size_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        if (source->name.role > KL_ROLE_MEMSET || kl_gpu_ns(source, book) <= 0)
            continue;
        struct kl_consumer part = part_of(inquiry, source, book);
        account->work_ns += part.ns;
        add_to(&kernels, kernel_key(&inquiry->model->trace->names, &source->name), source, &part);
        add_to(&lines, part.site.key, source, &part);
        add_to_ranges(inquiry, &ranges, source, &part);
    }
    take_top(inquiry, &kernels, false, &account->kernels);
    take_top(inquiry, &lines, false, &account->lines);
    take_top(inquiry, &ranges, true, &account->ranges);
}

static struct kl_slow_step compare(const struct kl_inquiry *inquiry, const struct kl_step *step,
                                   const struct kl_step *usual)
{
    struct kl_slow_step slow = {step->number, (double)step->start_ns, (double)step->ns,
                                .launches = step->launches, .usual_launches = usual->launches};
    for (unsigned part = 0; part < KL_PARTS; part++) {
        if (step->part_ns[part] - usual->part_ns[part] > slow.extra_ns) {
            slow.extra_ns = step->part_ns[part] - usual->part_ns[part];
            slow.part = part;
        }
    }
    if (step->worst_part == slow.part && step->worst_ns >= LEAST_NAMED_SHARE * slow.extra_ns)
        slow.site = kl_site_of(
            inquiry->sites,
            kl_source_at(&inquiry->device->timeline.sources, step->worst_source)->name.stack);
    return slow;
}

static void list_slow_steps(const struct kl_inquiry *inquiry, struct kl_time_account *account)
{
    const struct kl_steps *steps = &inquiry->time->book->steps;
    double bar_ns =
        fmax(SLOW_FACTOR * account->median_step_ns, account->median_step_ns + LEAST_SLOW_NS);
    struct kl_step usual = {.launches = steps->launches};
    size_t count = 0;
    if (steps->lengths.count < LEAST_STEPS_FOR_SLOW || account->basis < KL_BASIS_COUNTERS)
        return;
    memcpy(usual.part_ns, steps->part_ns, sizeof usual.part_ns);
    for (; count < KL_SLOWEST_STEPS && (double)steps->slowest[count].ns > bar_ns; count++) {
        usual.launches -= steps->slowest[count].launches;
        for (unsigned part = 0; part < KL_PARTS; part++)
            usual.part_ns[part] -= steps->slowest[count].part_ns[part];
    }
    double others = (double)(steps->lengths.count - count);
    usual.launches /= others;
    for (unsigned part = 0; part < KL_PARTS; part++)
        usual.part_ns[part] /= others;
    for (; account->slow_count < count; account->slow_count++)
        account->slow[account->slow_count] =
            compare(inquiry, &steps->slowest[account->slow_count], &usual);
}

const struct kl_time_account *kl_time_account_of(const struct kl_inquiry *inquiry)
{
    const struct kl_time_view *view = inquiry->time;
    const struct kl_time_book *book = view->book;
    const struct kl_histogram *steps = &book->steps.lengths;
    const struct kl_timeline *timeline = &inquiry->device->timeline;
    if (timeline->first_start_ns > timeline->last_end_ns)
        return NULL;
    struct kl_time_account *account = kl_arena_new(inquiry->arena, sizeof *account);
    *account = (struct kl_time_account){
        .basis = view->basis,
        .pace = view->pace,
        .total_ns = view->total_ns,
        .launches = book->launches,
        .steps = (double)steps->count,
        .step_spread_ns = kl_quantile(steps, 0.75) - kl_quantile(steps, 0.25),
        .median_step_ns = steps->count ? round(kl_quantile(steps, 0.5)) : NAN,
        .p95_step_ns = steps->count ? round(kl_quantile(steps, 0.95)) : NAN,
        .neighbour_share = view->neighbour_share > 0 ? view->neighbour_share : NAN,
        .throttle_cause = kl_throttle_cause(inquiry),
        .throttled_share = book->throttled.ns / book->read_ns,
        .throttled_mhz = round(book->throttled.mhz_ns / book->throttled.ns),
        .top_mhz = (double)timeline->top_mhz,
        .work_ns = NAN,
    };
    for (unsigned part = 0; part < KL_PARTS; part++)
        account->part_ns[part] = isnan(view->busy_share) ? NAN : view->part_ns[part];
    kl_exhibit_time(inquiry, &account->exhibit);
    list_consumers(inquiry, account);
    list_slow_steps(inquiry, account);
    return account;
}
