#include "libkernalin/ring/history.h"

#include "libkernalin/clock.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/keyframe_state.h"

enum {
    FIRST_BUCKET_SHIFT = 28 /* about a tenth of a second */
};

/* Written for every event, so kept off the cache lines that the host's threads read. */
static struct {
    _Alignas(128) struct kl_history history;
    uint64_t bucket_end_ticks;
    uint64_t step_ticks;
    struct kl_keyframe_state_totals latest;
} run;

static uint64_t larger(uint64_t left, uint64_t right)
{
    return left > right ? left : right;
}

static uint64_t smaller(uint64_t left, uint64_t right)
{
    return left < right ? left : right;
}

void kl_history_open(void)
{
    run.history = (struct kl_history){.bucket_ticks = 1ULL << FIRST_BUCKET_SHIFT};
    run.bucket_end_ticks = 0;
    run.step_ticks = 0;
    run.latest = (struct kl_keyframe_state_totals){0};
}

static void halve(void)
{
    for (size_t index = 0; index < KL_HISTORY_BUCKETS / 2; index++) {
        struct kl_history_bucket left = run.history.bucket[2 * index];
        struct kl_history_bucket right = run.history.bucket[2 * index + 1];
        run.history.bucket[index] = (struct kl_history_bucket){
            .launches = left.launches + right.launches,
            .steps = left.steps + right.steps,
            .step_ticks = left.step_ticks + right.step_ticks,
            .least_live_bytes = smaller(left.least_live_bytes, right.least_live_bytes),
            .most_live_bytes = larger(left.most_live_bytes, right.most_live_bytes),
            .most_reserved_bytes = larger(left.most_reserved_bytes, right.most_reserved_bytes),
            .most_driver_bytes = larger(left.most_driver_bytes, right.most_driver_bytes),
        };
    }
    run.history.bucket_count = KL_HISTORY_BUCKETS / 2;
    run.history.bucket_ticks *= 2;
}

static void add_bucket(void)
{
    if (run.history.bucket_count == KL_HISTORY_BUCKETS)
        halve();
    run.history.bucket[run.history.bucket_count++] = (struct kl_history_bucket){
        .least_live_bytes = run.latest.tensor_bytes,
        .most_live_bytes = run.latest.tensor_bytes,
        .most_reserved_bytes = run.latest.reserved_bytes,
        .most_driver_bytes = run.latest.driver_bytes,
    };
    run.bucket_end_ticks =
        kl_clock_start.ticks + run.history.bucket_count * run.history.bucket_ticks;
}

void kl_history_apply(const struct kl_record *record)
{
    while (record->ticks >= run.bucket_end_ticks)
        add_bucket();
    struct kl_history_bucket *bucket = &run.history.bucket[run.history.bucket_count - 1];
    if (kl_is_launch(record->kind, record->op)) {
        bucket->launches += kl_record_ran(record);
        return;
    }
    if (record->kind == KL_COST)
        bucket->launches += record->field[KL_COST_SHED_LAUNCHES];
    if (record->flags & KL_OPENS_STEP) {
        bucket->steps += run.step_ticks != 0;
        bucket->step_ticks += run.step_ticks ? record->ticks - run.step_ticks : 0;
        run.step_ticks = record->ticks;
    }
    run.latest = *kl_keyframe_state_totals();
    bucket->least_live_bytes = smaller(bucket->least_live_bytes, run.latest.tensor_bytes);
    bucket->most_live_bytes = larger(bucket->most_live_bytes, run.latest.tensor_bytes);
    bucket->most_reserved_bytes = larger(bucket->most_reserved_bytes, run.latest.reserved_bytes);
    bucket->most_driver_bytes = larger(bucket->most_driver_bytes, run.latest.driver_bytes);
}

bool kl_history_write(void)
{
    run.history.checksum = KL_CHECKSUM(&run.history);
    return kl_file_write(KL_HISTORY_OFFSET, &run.history, sizeof run.history);
}
