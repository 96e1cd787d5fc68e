#include "decoder/model/memory/driver_churn.h"

#include <math.h>

/* An allocation counts as churn if at least this share of its size had been freed before. */
#define LEAST_RECYCLED_SHARE 0.5

void kl_churn_init(struct kl_churn *churn)
{
    *churn = (struct kl_churn){0};
    for (unsigned table = 0; table < KL_CHURN_TABLES; table++) {
        churn->open[table] = KL_STACK_TOTALS;
        churn->kept[table] = KL_STACK_TOTALS;
    }
    for (unsigned cause = 0; cause < KL_CHURN_CAUSES; cause++)
        churn->segments[cause] = KL_STACK_TOTALS;
}

static struct kl_call_batch *credit_for(struct kl_churn *churn, enum kl_churn_cause cause)
{
    return &churn->credit[cause < KL_CHURN_EMPTY_CACHE ? cause : KL_CHURN_EMPTY_CACHE];
}

static void add_credit(struct kl_churn *churn, const struct kl_call_batch *release)
{
    struct kl_call_batch *credit = credit_for(churn, release->cause);
    struct kl_call_batch before = *credit;
    *credit = *release;
    credit->calls += before.calls;
    credit->bytes += before.bytes;
    credit->ns += before.ns;
}

/* For empty_cache the line to blame is the one that freed the memory. */
static void use_credit(struct kl_churn *churn, const struct kl_call_batch *alloc,
                       struct kl_table *by_cause)
{
    struct kl_call_batch *credit = credit_for(churn, alloc->cause);
    if (credit->bytes <= 0 || credit->bytes < LEAST_RECYCLED_SHARE * alloc->bytes)
        return;
    double used_share = fmin(alloc->bytes / credit->bytes, 1);
    uint32_t stack = credit->cause == KL_CHURN_EMPTY_CACHE ? credit->stack : alloc->stack;
    struct kl_stack_total *row =
        kl_total_for(&by_cause[credit->cause], stack,
                     credit->cause == KL_CHURN_DIRECT ? alloc->native_stack : 0);
    row->value[KL_CHURN_NS] += alloc->ns + used_share * credit->ns;
    row->value[KL_CHURN_ALLOCS] += alloc->calls;
    row->value[KL_CHURN_FREES] += used_share * credit->calls;
    row->value[KL_CHURN_ROUNDS] += !credit->was_used;
    row->value[KL_CHURN_BYTES] += alloc->bytes;
    row->latest_ns = alloc->latest_ns;
    credit->was_used = true;
    credit->calls *= 1 - used_share;
    credit->bytes *= 1 - used_share;
    credit->ns *= 1 - used_share;
}

static void close_batch(struct kl_churn *churn, bool is_pytorchs)
{
    struct kl_call_batch *batch = &churn->batch;
    churn->has_batch = false;
    if (is_pytorchs && batch->cause == KL_CHURN_DIRECT)
        batch->cause = KL_CHURN_RETRY;
    if (batch->releases)
        add_credit(churn, batch);
    else
        use_credit(churn, batch, churn->open);
}

static enum kl_churn_cause cause_of(const struct kl_churn *churn, unsigned space, bool releases)
{
    if (kl_space_domain(space) == KL_DOMAIN_HOST || space == KL_SPACE_HOST_PHYSICAL)
        return KL_CHURN_PINNED;
    if (space == KL_SPACE_STREAM_ORDERED)
        return KL_CHURN_POOL;
    if (releases && churn->in_empty_cache)
        return KL_CHURN_EMPTY_CACHE;
    return releases && churn->after_segment_release ? KL_CHURN_RETRY : KL_CHURN_DIRECT;
}

/* A free first waits for the GPU to finish its work, and a fix would not save that wait. */
static double cost_ns(struct kl_churn *churn, const struct kl_event *event, unsigned space)
{
    double ns = (double)event->duration_ns;
    if (space == KL_SPACE_STREAM_ORDERED)
        return ns;
    if (event->record.kind == KL_DRIVER_FREE && churn->gpu_has_work) {
        churn->gpu_has_work = false;
        return fmin(ns, churn->usual_call_ns);
    }
    churn->usual_call_ns = ns;
    return ns;
}

void kl_churn_driver_call(struct kl_churn *churn, const struct kl_event *event,
                          struct kl_driver_change change)
{
    const struct kl_record *record = &event->record;
    struct kl_call_batch *batch = &churn->batch;
    bool releases = record->kind == KL_DRIVER_FREE;
    uint32_t native = (uint32_t)record->field[KL_DRIVER_NATIVE_STACK];
    if (!change.bytes && change.space != KL_SPACE_MAPPING)
        return;
    enum kl_churn_cause cause = cause_of(churn, change.space, releases);
    bool goes_on = batch->releases == releases && batch->cause == cause &&
                   (batch->stack == record->stack || change.space >= KL_SPACE_PHYSICAL);
    if (churn->has_batch && !goes_on)
        close_batch(churn, false);
    if (!churn->has_batch)
        *batch = (struct kl_call_batch){
            .stack = cause == KL_CHURN_EMPTY_CACHE ? churn->empty_cache_stack : record->stack,
            .native_stack = native == record->stack ? 0 : native,
            .cause = cause,
            .releases = releases,
        };
    churn->has_batch = true;
    batch->calls += change.bytes != 0;
    batch->bytes += (double)change.bytes;
    batch->ns += cost_ns(churn, event, change.space);
    batch->latest_ns = event->ns;
    churn->in_empty_cache &= releases;
    churn->after_segment_release &= releases;
}

void kl_churn_segment(struct kl_churn *churn, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    bool releases = record->op == KL_SEGMENT_FREE || record->op == KL_SEGMENT_UNMAP;
    bool empties = releases && churn->in_empty_cache;
    struct kl_call_batch call = {
        .calls = 1,
        .bytes = (double)record->field[KL_BYTES],
        .ns = 1,
        .stack = empties ? churn->empty_cache_stack : record->stack,
        .cause = empties ? KL_CHURN_EMPTY_CACHE : KL_CHURN_RETRY,
    };
    if (releases)
        add_credit(churn, &call);
    else
        use_credit(churn, &call, churn->segments);
}

__attribute__((noinline)) void kl_churn_end_batch(struct kl_churn *churn, unsigned op)
{
    bool grows = op == KL_SEGMENT_ALLOC || op == KL_SEGMENT_MAP || op == KL_REPORTED_ALLOC;
    close_batch(churn, churn->batch.releases ? churn->after_segment_release : grows);
}

void kl_churn_apply(struct kl_churn *churn, const struct kl_event *event, uint32_t stack)
{
    const struct kl_record *record = &event->record;
    if (churn->has_batch)
        close_batch(churn, false);
    if (record->kind == KL_CONTROL) {
        churn->in_empty_cache = true;
        churn->empty_cache_stack = stack;
    } else if (record->kind == KL_SYNC) {
        churn->gpu_has_work &= record->op == KL_SYNC_EVENT;
    } else {
        churn->gpu_has_work = true;
        churn->in_empty_cache = false;
        churn->after_segment_release = false;
    }
    if (record->kind == KL_LAUNCH)
        kl_total_for(&churn->open[KL_CACHED], stack, 0)->value[KL_CACHED_LAUNCHES] += 1;
}

void kl_churn_end_period(struct kl_churn *churn, bool is_steady)
{
    for (unsigned table = 0; table < KL_CHURN_TABLES; table++) {
        if (is_steady)
            kl_move_totals(&churn->kept[table], &churn->open[table]);
        kl_table_clear(&churn->open[table]);
    }
}

void kl_churn_free(struct kl_churn *churn)
{
    for (unsigned table = 0; table < KL_CHURN_TABLES; table++) {
        kl_table_free(&churn->open[table]);
        kl_table_free(&churn->kept[table]);
    }
    for (unsigned cause = 0; cause < KL_CHURN_CAUSES; cause++)
        kl_table_free(&churn->segments[cause]);
}
