/* A figure over time, in a bounded number of equal buckets that keep their highest value. */
#ifndef KL_BASE_SERIES_H
#define KL_BASE_SERIES_H

#include <stddef.h>
#include <stdint.h>

enum {
    KL_SERIES_BUCKETS = 2048
};

struct kl_bucket {
    double sum;
    double most;
    uint64_t count;
};

/* A zeroed one is empty. */
struct kl_series {
    int64_t start_ns;
    int64_t bucket_ns;
    size_t count;
    struct kl_bucket *bucket;
};

void kl_series_add(struct kl_series *series, int64_t ns, double value);
void kl_series_free(struct kl_series *series);

#endif
