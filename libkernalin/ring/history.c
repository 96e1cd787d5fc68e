#include "libkernalin/ring/history.h"

#include "libkernalin/clock.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/live.h"

enum {
    FIRST_BUCKET_SHIFT = 28 /* about a tenth of a second */
};

static struct kl_history history;
static uint64_t bucket_end_ticks;
static uint64_t step_ticks;
static struct kl_live_totals latest;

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
    history = (struct kl_history){.bucket_ticks = 1ULL << FIRST_BUCKET_SHIFT};
    bucket_end_ticks = 0;
    step_ticks = 0;
    latest = (struct kl_live_totals){0};
}

static void halve(void)
{
    for (size_t index = 0; index < KL_HISTORY_BUCKETS / 2; index++) {
        struct kl_history_bucket left = history.bucket[2 * index];
        struct kl_history_bucket right = history.bucket[2 * index + 1];
        history.bucket[index] = (struct kl_history_bucket){
            .launches = left.launches + right.launches,
            .steps = left.steps + right.steps,
            .step_ticks = left.step_ticks + right.step_ticks,
            .least_live_bytes = smaller(left.least_live_bytes, right.least_live_bytes),
            .most_live_bytes = larger(left.most_live_bytes, right.most_live_bytes),
            .most_reserved_bytes = larger(left.most_reserved_bytes, right.most_reserved_bytes),
            .most_driver_bytes = larger(left.most_driver_bytes, right.most_driver_bytes),
        };
    }
    history.bucket_count = KL_HISTORY_BUCKETS / 2;
    history.bucket_ticks *= 2;
}

static void add_bucket(void)
{
    if (history.bucket_count == KL_HISTORY_BUCKETS)
        halve();
    history.bucket[history.bucket_count++] = (struct kl_history_bucket){
        .least_live_bytes = latest.tensor_bytes,
        .most_live_bytes = latest.tensor_bytes,
        .most_reserved_bytes = latest.reserved_bytes,
        .most_driver_bytes = latest.driver_bytes,
    };
    bucket_end_ticks = kl_clock_start.ticks + history.bucket_count * history.bucket_ticks;
}

void kl_history_apply(const struct kl_record *record)
{
    while (record->ticks >= bucket_end_ticks)
        add_bucket();
    struct kl_history_bucket *bucket = &history.bucket[history.bucket_count - 1];
    if (record->kind == KL_LAUNCH || (record->kind == KL_GRAPH && record->op == KL_GRAPH_LAUNCH)) {
        bucket->launches += kl_record_ran(record);
        return;
    }
    if (record->flags & KL_OPENS_STEP) {
        bucket->steps += step_ticks != 0;
        bucket->step_ticks += step_ticks ? record->ticks - step_ticks : 0;
        step_ticks = record->ticks;
    }
    latest = *kl_live_totals();
    bucket->least_live_bytes = smaller(bucket->least_live_bytes, latest.tensor_bytes);
    bucket->most_live_bytes = larger(bucket->most_live_bytes, latest.tensor_bytes);
    bucket->most_reserved_bytes = larger(bucket->most_reserved_bytes, latest.reserved_bytes);
    bucket->most_driver_bytes = larger(bucket->most_driver_bytes, latest.driver_bytes);
}

bool kl_history_write(void)
{
    history.checksum = KL_CHECKSUM(&history);
    return kl_file_write(KL_HISTORY_OFFSET, &history, sizeof history);
}
