#include "decoder/base/series.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/base/memory.h"
#include "decoder/base/units.h"

static void merge(struct kl_bucket *into, struct kl_bucket from)
{
    if (from.count)
        *into = (struct kl_bucket){into->sum + from.sum,
                                   into->count ? fmax(into->most, from.most) : from.most,
                                   into->count + from.count};
}

static void halve(struct kl_series *series)
{
    for (size_t index = 1; index < series->count; index++) {
        struct kl_bucket moved = series->bucket[index];
        series->bucket[index] = (struct kl_bucket){0};
        merge(&series->bucket[index / 2], moved);
    }
    series->count = (series->count + 1) / 2;
    series->bucket_ns *= 2;
}

void kl_series_add(struct kl_series *series, int64_t ns, double value)
{
    if (!series->bucket) {
        *series = (struct kl_series){ns, .bucket_ns = KL_MS / 8};
        series->bucket = kl_new(KL_SERIES_BUCKETS, sizeof *series->bucket);
    }
    int64_t since_ns = ns > series->start_ns ? ns - series->start_ns : 0;
    while (since_ns / series->bucket_ns >= KL_SERIES_BUCKETS)
        halve(series);
    size_t index = (size_t)(since_ns / series->bucket_ns);
    merge(&series->bucket[index], (struct kl_bucket){value, value, 1});
    series->count = index < series->count ? series->count : index + 1;
}

void kl_series_free(struct kl_series *series)
{
    free(series->bucket);
}
