/* Memory that a line takes again and again, and that is never given back. growth_trends.h finds the
 * growth; this decides whether it is a leak, and how long the job has left. */
#include <math.h>
#include <stdlib.h>

#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/growth_trends.h"
#include "decoder/findings/memory/library_memory.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/run/forward_passes.h"

/* Keeping each step's loss costs 512 bytes a step, and harms no run. This rate fills a GPU within
 * a long one. */
#define WARNING_BYTES_A_ROUND (64.0 * 1024)
#define LEAST_WARNING_BYTES (2.0 * KL_MIB)
#define WARNING_BYTES (64.0 * KL_MIB) /* at any rate */
#define INFO_BYTES (1.0 * KL_MIB)
/* A tensor that is rebuilt a little longer each step is there twice for a moment. More than that,
 * and it is the job's shapes that grow. */
#define REBUILT_FACTOR 1.25
/* Of what a line or a leak holds: with this much, one kind of tensor stands for all. */
#define MOST_SHARE 0.8
#define LONGER_THAN_A_PASS_NS (30 * KL_SECOND)

enum {
    MORE_BLOCKS_THAN_LAYERS = 500,
    MOST_BLOCKS_OF_A_LINE = 8, /* in one layer, for each of its parameters */
};

enum verdict {
    NO_LEAK,
    CANNOT_TELL,
    LEAK,
};

static bool exited_normally(const struct kl_rule_input *input)
{
    const struct kl_trace *trace = input->trace;
    return !input->memory->failed_alloc.happened && trace->ending == KL_ENDED_EXIT &&
           trace->exit_status <= 0;
}

/* Each has a parameter, which was made outside the passes. */
static double most_layers(const struct kl_rule_input *input)
{
    const struct kl_moment *peak = &input->memory->cache.moment[KL_AT_PEAK];
    double count = 0;
    for (size_t index = 0; index < peak->blocks.count; index++)
        count += !kl_is_in_pass(&input->trace->names, peak->blocks.item[index].stack);
    return peak->is_whole ? count : INFINITY;
}

/* A model that waits inside itself, as one with experts does, may be slow and have any number of
 * parts. */
static bool repeats_passes(const struct kl_rule_input *input, const struct kl_trend *trend)
{
    if (trend->quietest.passes || trend->activity.turns)
        return trend->quietest.passes;
    if (kl_has(input->trace, KL_DRIVER_CALLS) && trend->ns > LONGER_THAN_A_PASS_NS)
        return true;
    return (exited_normally(input) || trend->stack_blocks >= MORE_BLOCKS_THAN_LAYERS) &&
           trend->stack_blocks > MOST_BLOCKS_OF_A_LINE * most_layers(input);
}

/* One forward pass through many layers also keeps more and more. It takes a sign of an outer loop
 * to tell a leak from that, or from a program that just fills a list. */
static enum verdict judge_without_steps(const struct kl_rule_input *input,
                                        const struct kl_trend *trend, size_t line_count)
{
    const struct kl_trace *trace = input->trace;
    if (trend->grown_blocks < KL_LEAST_BLOCKS_WITHOUT_STEPS ||
        kl_is_set_up(&trace->names, trend->stack) ||
        (kl_has(trace, KL_DRIVER_CALLS) && !trend->quietest.launches))
        return NO_LEAK;
    if (trend->is_foreign)
        return LEAK;
    if (kl_is_in_pass(&trace->names, trend->stack))
        return repeats_passes(input, trend) ? LEAK : CANNOT_TELL;
    bool only_fills =
        line_count == 1 &&
        (double)(trend->activity.launches + trend->activity.frees) < 1.5 * trend->grown_blocks;
    bool loops =
        trend->quietest.turns || (kl_has(trace, KL_DRIVER_CALLS) && trend->ns > KL_SECOND) ||
        (!only_fills && (exited_normally(input) || trend->grown_blocks >= MORE_BLOCKS_THAN_LAYERS));
    return loops ? LEAK : CANNOT_TELL;
}

static bool is_garbage(const struct kl_rule_input *input, const struct kl_trend *trend)
{
    const struct kl_finding *cycles = kl_warning_of(input, "gc-cycles");
    for (size_t index = 0; cycles && index < cycles->table.blamed_line_count; index++) {
        if (cycles->table.blamed_line[index].site.key == trend->site.key)
            return true;
    }
    return false;
}

/* Where a leak is fullest. By the end, a job that exits has freed everything. */
static const struct kl_moment *fullest_moment(const struct kl_rule_input *input)
{
    const struct kl_moment *failure = kl_failure_moment(input);
    return failure ? failure : &input->memory->cache.moment[KL_AT_PEAK];
}

/* At the peak, a step's gradients may not be there yet. */
static bool fills_once(const struct kl_rule_input *input, const struct kl_trend *trend)
{
    const struct kl_moment *end = &input->memory->cache.moment[KL_AT_END];
    struct kl_origin origin = kl_origin_of(input->memory->process->origins, trend->stack);
    return !trend->is_foreign &&
           (origin.part >= KL_IN_BACKWARD_PASS || origin.purpose == KL_FOR_OPTIMIZER_STATE) &&
           kl_bounded_share(
               input, exited_normally(input) || !end->tensors.count ? fullest_moment(input) : end,
               trend->site.key) >= MOST_SHARE;
}

static enum verdict judge(const struct kl_rule_input *input, const struct kl_trend *trend,
                          size_t line_count)
{
    if (is_garbage(input, trend) || fills_once(input, trend))
        return NO_LEAK;
    if (isnan(trend->steps))
        return judge_without_steps(input, trend, line_count);
    return trend->grown_blocks > 0 ||
                   trend->transient_growth_bytes <= REBUILT_FACTOR * trend->grown_bytes
               ? LEAK
               : NO_LEAK;
}

static double bytes_per_ns(const struct kl_trend *trend)
{
    return trend->ns > 0 ? trend->grown_bytes / trend->ns : NAN;
}

static int largest_first(const void *left, const void *right)
{
    const struct kl_trend *one = left;
    const struct kl_trend *other = right;
    return KL_DESCENDING(one->held_bytes, other->held_bytes);
}

static bool has_died(const struct kl_rule_input *input)
{
    const struct kl_trace *trace = input->trace;
    const struct kl_failed_alloc *failed_alloc = &input->memory->failed_alloc;
    return (failed_alloc->happened && !kl_worked_on(input, failed_alloc)) ||
           (!trace->closes_early && (trace->ending == KL_ENDED_KILLED || trace->exit_status > 0));
}

/* Idle cache is given back before the job runs out, so it counts as room. */
static double room_left_bytes(const struct kl_rule_input *input, bool is_foreign)
{
    const struct kl_cache *cache = &input->memory->cache;
    const struct kl_moment *moment =
        &cache->moment[is_foreign && kl_uses_cache(input) ? KL_AT_END : KL_AT_PEAK];
    if (kl_ended_at(input, &input->memory->failed_alloc))
        return 0;
    if (!moment->ordinal || !moment->is_whole || has_died(input))
        return NAN;
    const struct kl_gpu_breakdown *breakdown = kl_gpu_breakdown_at(input, moment, "", "");
    double outside = fmax(breakdown->used_bytes - (double)moment->usage.reserved_bytes,
                          breakdown->library_bytes);
    double limit =
        fmin(breakdown->total_bytes - outside, is_foreign ? INFINITY : kl_cap_bytes(input));
    return isinf(limit) ? NAN : fmax(limit - (double)cache->peak_used_bytes, 0);
}

static const char *rate_text(const struct kl_rule_input *input, double per_step, double per_ns)
{
    if (!isnan(per_step))
        return kl_format(input->arena, "%s per step", kl_bytes((uint64_t)per_step).text);
    return isnan(per_ns) ? "an unknown amount"
                         : kl_format(input->arena, "%s per second",
                                     kl_bytes_clamped(per_ns * KL_SECOND).text);
}

static void add_rates(struct kl_metrics *metrics, double per_step, double per_ns, double grown)
{
    kl_add_number(metrics, "bytes_per_step", round(per_step));
    kl_add_number(metrics, "bytes_per_second", round(per_ns * KL_SECOND));
    kl_add_number(metrics, "grown_bytes", grown);
}

struct totals {
    double per_step;
    double per_ns;
    double held_bytes;
    double per_round; /* a step, or else one block of the largest line */
};

static struct totals totals_of(const kl_trends *leaks)
{
    struct totals sum = {0};
    for (const struct kl_trend *leak = leaks->item; leak < leaks->item + leaks->count; leak++) {
        sum.per_step +=
            leak == leaks->item || !isnan(leak->steps) ? leak->grown_bytes / leak->steps : 0;
        sum.per_ns += bytes_per_ns(leak);
        sum.held_bytes += leak->held_bytes;
        sum.per_round +=
            leak->grown_bytes / (isnan(leak->steps) ? leak->grown_blocks : leak->steps);
    }
    return sum;
}

static const char *time_left_text(const struct kl_rule_input *input, const struct totals *sum,
                                  double room)
{
    if (room <= 0 || isnan(room) || (isnan(sum->per_step) && isnan(sum->per_ns)))
        return "";
    return kl_format(input->arena, " At that rate memory %s out in about %s%s.",
                     input->trace->ending == KL_ENDED_EXIT ? "would run" : "runs",
                     isnan(sum->per_step) ? kl_time(room / sum->per_ns).text
                                          : kl_number(floor(room / sum->per_step)).text,
                     isnan(sum->per_step) ? "" : " steps");
}

static uint32_t native_stack_at(const struct kl_moment *moment, uint32_t stack)
{
    for (size_t index = 0; index < moment->foreign.count; index++) {
        if (moment->foreign.item[index].stack == stack)
            return moment->foreign.item[index].native_stack;
    }
    return 0;
}

static struct kl_kept_tensors find_library(const struct kl_rule_input *input, uint32_t stack)
{
    uint32_t native = native_stack_at(&input->memory->cache.moment[KL_AT_END], stack);
    native = native ? native : native_stack_at(fullest_moment(input), stack);
    return native ? kl_kept_by_library(input, stack, native) : (struct kl_kept_tensors){0};
}

static struct kl_kept_tensors find_reason(const struct kl_rule_input *input,
                                          const struct kl_trend *top, double held_bytes)
{
    if (top->is_foreign)
        return find_library(input, top->stack);
    struct kl_kept_tensors kept = kl_kept_graphs(input, fullest_moment(input));
    if (kept.bytes < MOST_SHARE * held_bytes)
        kept = kl_kept_outputs(input, fullest_moment(input), top->stack);
    return kept.bytes >= MOST_SHARE * held_bytes ? kept : (struct kl_kept_tensors){0};
}

static const char *advise(const struct kl_rule_input *input, const kl_trends *leaks,
                          const char *where)
{
    bool only_infers = kl_has(input->trace, KL_DRIVER_CALLS) && !input->run->backward_passes &&
                       kl_is_in_pass(&input->trace->names, leaks->item[0].stack);
    if (leaks->item[0].is_foreign && !kl_bypasses_cache(&input->trace->names))
        return kl_format(input->arena,
                         "Free the memory that %s allocates from the driver, or allocate it once.",
                         where);
    return kl_format(
        input->arena,
        "Find what keeps a reference to the tensors created at %s; it may be another line. %s%s",
        where,
        leaks->count > 1 ? "Several lines grow together, as when a loss or output is kept with its "
                           "autograd graph: use .item() or .detach()."
                         : "The usual cause is a list, or a running sum that keeps each step's "
                           "autograd graph: use "
                           ".item(), .detach() or .cpu().",
        only_infers ? " Inference should run under torch.no_grad()." : "");
}

static void report(const struct kl_rule_input *input, const kl_trends *leaks,
                   const struct totals *sum)
{
    const struct kl_trend *top = leaks->item;
    const struct kl_moment *peak = &input->memory->cache.moment[KL_AT_PEAK];
    double room = room_left_bytes(input, top->is_foreign);
    double whole = fmax((double)peak->usage.reserved_bytes, sum->held_bytes);
    bool warns = sum->held_bytes >= WARNING_BYTES || (sum->held_bytes >= LEAST_WARNING_BYTES &&
                                                      sum->per_round >= WARNING_BYTES_A_ROUND);
    struct kl_finding *finding =
        kl_add_finding(input, warns ? KL_WARNING : KL_INFO, KL_MEASURED, sum->held_bytes / whole);
    add_rates(&finding->metrics, sum->per_step, sum->per_ns, sum->held_bytes);
    kl_add_number(&finding->metrics, "gain_bytes", sum->held_bytes);
    kl_add_number(&finding->metrics, "steps", round(top->steps));
    kl_add_number(&finding->metrics, "steps_left", floor(room / sum->per_step));
    kl_add_number(&finding->metrics, "seconds_left", room / sum->per_ns / KL_SECOND);
    if (kl_uses_cache(input) && peak->ordinal && !top->is_foreign)
        kl_add_cache_rows(input, peak, "At the peak", &finding->table);
    finding->table.blamed_line_caption = "Lines whose memory grows";
    for (const struct kl_trend *leak = top;
         leak < top + leaks->count && leak < top + KL_MAX_BLAMED_LINES; leak++)
        add_rates(kl_add_blamed_line(&finding->table, leak->site,
                                     kl_format(input->arena, "%s, %s in total",
                                               rate_text(input, leak->grown_bytes / leak->steps,
                                                         bytes_per_ns(leak)),
                                               kl_bytes((uint64_t)leak->held_bytes).text)),
                  leak->grown_bytes / leak->steps, bytes_per_ns(leak), leak->held_bytes);
    finding->site = kl_first_known_site(&finding->table);

    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title =
        kl_format(input->arena, "Leak: memory from %s%s grows by %s and is never freed.%s", where,
                  leaks->count > 1 ? kl_format(input->arena, " and %zu more line%s",
                                               leaks->count - 1, kl_plural(leaks->count - 1))
                                   : "",
                  rate_text(input, sum->per_step, sum->per_ns), time_left_text(input, sum, room));
    struct kl_kept_tensors kept = find_reason(input, top, sum->held_bytes);
    kl_add_text(&finding->metrics, "reason", kept.reason);
    finding->advice = kl_format(input->arena, "%s Frees the %s seen so far.",
                                kept.advice ? kept.advice : advise(input, leaks, where),
                                kl_bytes((uint64_t)sum->held_bytes).text);
    if (!top->is_foreign)
        finding->wont_help =
            "empty_cache() or allocator settings: these tensors are still referenced.";
}

/* Leaves only the leaks in the list. Returns the bytes that could not be judged. */
static double keep_leaks(const struct kl_rule_input *input, kl_trends *trends)
{
    size_t found = trends->count;
    double doubtful_bytes = 0;
    trends->count = 0;
    for (size_t index = 0; index < found; index++) {
        enum verdict verdict = judge(input, &trends->item[index], found);
        doubtful_bytes += verdict == CANNOT_TELL ? trends->item[index].held_bytes : 0;
        if (verdict == LEAK)
            trends->item[trends->count++] = trends->item[index];
    }
    kl_sort(trends->item, trends->count, sizeof *trends->item, largest_first);
    return doubtful_bytes;
}

struct kl_check kl_check_leak(const struct kl_rule_input *input)
{
    const struct kl_growth *growth = &input->memory->growth;
    const struct kl_moment *failure = kl_failure_moment(input);
    kl_trends trends = {0};
    if (kl_has_only_last_state(input))
        return kl_cache_check(input, false);
    kl_trends_in_window(input, &trends);
    kl_trends_before_window(input, &trends);
    if (failure)
        kl_trends_after_steps(input, failure, &trends);
    double doubtful_bytes = keep_leaks(input, &trends);
    struct totals sum = totals_of(&trends);
    bool found = trends.count && sum.held_bytes >= INFO_BYTES;
    if (found)
        report(input, &trends, &sum);
    free(trends.item);

    if (growth->is_frozen || input->trace->lost[KL_LOSS_DRIVER_MEMORY])
        return kl_partial_check(input, KL_MISSING_EVENTS);
    if (found)
        return (struct kl_check){KL_FOUND, ""};
    if (doubtful_bytes >= WARNING_BYTES)
        return (struct kl_check){KL_UNAVAILABLE,
                                 "memory grows to the end, but there are no steps, so this may be "
                                 "one forward pass; record several iterations"};
    if (growth->span_count < KL_LEAST_SPANS)
        return (struct kl_check){KL_UNAVAILABLE,
                                 "the run is too short; let it run for seven steps or more"};
    return kl_clean_but_for_pools(input);
}
