#include "decoder/model/memory/driver_churn.h"

#include <math.h>

/* An allocation is a cycle if at least this much of it had been given back before. */
#define LEAST_RECYCLED_SHARE 0.5

void kl_cycles_init(struct kl_cycles *cycles)
{
    *cycles = (struct kl_cycles){0};
    for (unsigned tally = 0; tally < KL_CYCLE_TALLIES; tally++) {
        cycles->open[tally] = KL_TALLY;
        cycles->kept[tally] = KL_TALLY;
    }
}

static struct kl_call_run *credit_for(struct kl_cycles *cycles, enum kl_cycle_cause cause)
{
    return &cycles->credit[cause < KL_CYCLE_EMPTY_CACHE ? cause : KL_CYCLE_EMPTY_CACHE];
}

static void add_credit(struct kl_cycles *cycles, const struct kl_call_run *release)
{
    struct kl_call_run *credit = credit_for(cycles, release->cause);
    struct kl_call_run before = *credit;
    *credit = *release;
    credit->calls += before.calls;
    credit->bytes += before.bytes;
    credit->ns += before.ns;
}

/* For empty_cache the line to blame is the one that gave the memory back. */
static void draw_credit(struct kl_cycles *cycles, const struct kl_call_run *alloc)
{
    struct kl_call_run *credit = credit_for(cycles, alloc->cause);
    if (credit->bytes <= 0 || credit->bytes < LEAST_RECYCLED_SHARE * alloc->bytes)
        return;
    double drawn = fmin(alloc->bytes / credit->bytes, 1);
    uint32_t stack = credit->cause == KL_CYCLE_EMPTY_CACHE ? credit->stack : alloc->stack;
    struct kl_tally_row *row = kl_tally(&cycles->open[credit->cause], stack,
                                        credit->cause == KL_CYCLE_DIRECT ? alloc->native_stack : 0);
    row->value[KL_CYCLE_NS] += alloc->ns + drawn * credit->ns;
    row->value[KL_CYCLE_ALLOCS] += alloc->calls;
    row->value[KL_CYCLE_FREES] += drawn * credit->calls;
    row->value[KL_CYCLE_ROUNDS] += !credit->drawn_on;
    row->value[KL_CYCLE_BYTES] += alloc->bytes;
    row->latest_ns = alloc->latest_ns;
    credit->drawn_on = true;
    credit->calls *= 1 - drawn;
    credit->bytes *= 1 - drawn;
    credit->ns *= 1 - drawn;
}

static void settle_run(struct kl_cycles *cycles, bool is_pytorchs)
{
    struct kl_call_run *run = &cycles->run;
    cycles->has_run = false;
    if (is_pytorchs && run->cause == KL_CYCLE_DIRECT)
        run->cause = KL_CYCLE_RETRY;
    if (run->releases)
        add_credit(cycles, run);
    else
        draw_credit(cycles, run);
}

static enum kl_cycle_cause cause_of(const struct kl_cycles *cycles, unsigned space, bool releases)
{
    if (kl_space_domain(space) == KL_DOMAIN_HOST || space == KL_SPACE_HOST_PHYSICAL)
        return KL_CYCLE_PINNED;
    if (space == KL_SPACE_STREAM_ORDERED)
        return KL_CYCLE_POOL;
    if (releases && cycles->in_empty_cache)
        return KL_CYCLE_EMPTY_CACHE;
    return releases && cycles->after_segment_release ? KL_CYCLE_RETRY : KL_CYCLE_DIRECT;
}

/* A free first waits for the GPU to finish its work, and that wait is nothing to be won. */
static double cost_ns(struct kl_cycles *cycles, const struct kl_event *event, unsigned space)
{
    double ns = (double)event->duration_ns;
    if (space == KL_SPACE_STREAM_ORDERED)
        return ns;
    if (event->record.kind == KL_DRIVER_FREE && cycles->gpu_has_work) {
        cycles->gpu_has_work = false;
        return fmin(ns, cycles->usual_call_ns);
    }
    cycles->usual_call_ns = ns;
    return ns;
}

void kl_cycles_driver_call(struct kl_cycles *cycles, const struct kl_event *event,
                           struct kl_driver_change change)
{
    const struct kl_record *record = &event->record;
    struct kl_call_run *run = &cycles->run;
    bool releases = record->kind == KL_DRIVER_FREE;
    uint32_t native = (uint32_t)record->field[KL_DRIVER_NATIVE_STACK];
    if (!change.bytes && change.space != KL_SPACE_MAPPING)
        return;
    enum kl_cycle_cause cause = cause_of(cycles, change.space, releases);
    bool goes_on = run->releases == releases && run->cause == cause &&
                   (run->stack == record->stack || change.space >= KL_SPACE_PHYSICAL);
    if (cycles->has_run && !goes_on)
        settle_run(cycles, false);
    if (!cycles->has_run)
        *run = (struct kl_call_run){
            .stack = cause == KL_CYCLE_EMPTY_CACHE ? cycles->empty_cache_stack : record->stack,
            .native_stack = native == record->stack ? 0 : native,
            .cause = cause,
            .releases = releases,
        };
    cycles->has_run = true;
    run->calls += change.bytes != 0;
    run->bytes += (double)change.bytes;
    run->ns += cost_ns(cycles, event, change.space);
    run->latest_ns = event->ns;
    cycles->in_empty_cache &= releases;
    cycles->after_segment_release &= releases;
}

static void apply_allocator(struct kl_cycles *cycles, const struct kl_record *record,
                            uint32_t stack)
{
    unsigned op = record->op;
    bool allocates = op == KL_TENSOR_ALLOC || op == KL_REPORTED_ALLOC;
    bool grows = op == KL_SEGMENT_ALLOC || op == KL_SEGMENT_MAP || op == KL_REPORTED_ALLOC;
    cycles->after_segment_release = op == KL_SEGMENT_FREE || op == KL_SEGMENT_UNMAP;
    if (cycles->has_run)
        settle_run(cycles, cycles->run.releases ? cycles->after_segment_release : grows);
    if (allocates) {
        cycles->in_empty_cache = false;
        kl_tally(&cycles->open[KL_CACHED], stack, 0)->value[KL_CACHED_ALLOCS] += 1;
    }
}

void kl_cycles_apply(struct kl_cycles *cycles, const struct kl_event *event, uint32_t stack)
{
    const struct kl_record *record = &event->record;
    if (record->kind == KL_ALLOCATOR) {
        apply_allocator(cycles, record, stack);
        return;
    }
    if (cycles->has_run)
        settle_run(cycles, false);
    if (record->kind == KL_CONTROL) {
        cycles->in_empty_cache = true;
        cycles->empty_cache_stack = stack;
    } else if (record->kind == KL_SYNC) {
        cycles->gpu_has_work &= record->op == KL_SYNC_EVENT;
    } else {
        cycles->gpu_has_work = true;
        cycles->in_empty_cache = false;
        cycles->after_segment_release = false;
    }
    if (record->kind == KL_LAUNCH)
        kl_tally(&cycles->open[KL_CACHED], stack, 0)->value[KL_CACHED_LAUNCHES] += 1;
}

void kl_cycles_end_period(struct kl_cycles *cycles, enum kl_period_end end)
{
    for (unsigned tally = 0; tally < KL_CYCLE_TALLIES; tally++) {
        if (end == KL_PERIOD_KEEP)
            kl_tally_move(&cycles->kept[tally], &cycles->open[tally]);
        kl_table_clear(&cycles->open[tally]);
        if (end == KL_PERIOD_DROP_ALL)
            kl_table_clear(&cycles->kept[tally]);
    }
}

void kl_cycles_free(struct kl_cycles *cycles)
{
    for (unsigned tally = 0; tally < KL_CYCLE_TALLIES; tally++) {
        kl_table_free(&cycles->open[tally]);
        kl_table_free(&cycles->kept[tally]);
    }
}
