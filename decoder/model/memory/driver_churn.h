/* Memory that is freed to one device's driver and then allocated again, and what that costs.
 *
 * Growth is not churn, and nor is a free that no allocation follows. So each free leaves a credit,
 * and only an allocation that uses the credit is counted, with its share of the free's time. */
#ifndef KL_MODEL_MEMORY_DRIVER_CHURN_H
#define KL_MODEL_MEMORY_DRIVER_CHURN_H

#include "decoder/model/memory/driver_memory.h"
#include "decoder/model/stacks/line_totals.h"

enum kl_churn_cause {
    KL_CHURN_DIRECT, /* the program or a library calls cudaMalloc and cudaFree itself */
    KL_CHURN_PINNED,
    KL_CHURN_POOL,
    KL_CHURN_EMPTY_CACHE,
    KL_CHURN_RETRY, /* PyTorch's allocator freed its cached blocks to retry an allocation */
    KL_CHURN_CAUSES,
    KL_CACHED = KL_CHURN_CAUSES, /* not churn: allocations from PyTorch's cache, and launches */
    KL_CHURN_TABLES,
};

/* A row's detail is the native stack under a Python line's direct allocations. */
enum kl_churn_value {
    KL_CHURN_NS,
    KL_CHURN_ALLOCS,
    KL_CHURN_FREES,
    KL_CHURN_ROUNDS,
    KL_CHURN_BYTES,
};

enum kl_cached_value {
    KL_CACHED_ALLOCS,
    KL_CACHED_LAUNCHES,
};

/* Driver calls in a row, of one direction and from one stack. */
struct kl_call_batch {
    double calls;
    double bytes;
    double ns;
    int64_t latest_ns;
    uint32_t stack;
    uint32_t native_stack; /* if it differs from `stack` */
    enum kl_churn_cause cause;
    bool releases;
    bool was_used;
};

struct kl_churn {
    struct kl_call_batch batch; /* only the next event shows whether it is PyTorch's */
    bool has_batch;
    struct kl_call_batch credit[KL_CHURN_EMPTY_CACHE + 1]; /* the last is all of PyTorch's */
    bool after_segment_release;
    bool in_empty_cache;
    uint32_t empty_cache_stack;
    bool gpu_has_work;
    double usual_call_ns;
    struct kl_table open[KL_CHURN_TABLES];
    struct kl_table kept[KL_CHURN_TABLES];
    struct kl_table segments[KL_CHURN_CAUSES]; /* of the whole file, if it has no driver calls */
};

void kl_churn_init(struct kl_churn *churn);
void kl_churn_driver_call(struct kl_churn *churn, const struct kl_event *event,
                          struct kl_driver_change change);

/* In place of the driver's calls, where a file has none: a segment or pages come or go. Each counts
 * as a nanosecond, so that lines are ranked by their number. */
void kl_churn_segment(struct kl_churn *churn, const struct kl_event *event);

/* `op` is that of the allocator's event that follows the batch. */
void kl_churn_end_batch(struct kl_churn *churn, unsigned op);

static inline void kl_churn_allocator(struct kl_churn *churn, const struct kl_record *record)
{
    unsigned op = record->op;
    churn->after_segment_release = op == KL_SEGMENT_FREE || op == KL_SEGMENT_UNMAP;
    if (churn->has_batch)
        kl_churn_end_batch(churn, op);
    if (op == KL_TENSOR_ALLOC || op == KL_REPORTED_ALLOC) {
        churn->in_empty_cache = false;
        kl_total_for(&churn->open[KL_CACHED], record->stack, 0)->value[KL_CACHED_ALLOCS] += 1;
    }
}

/* Any other event of the device. `stack` stands in for the record's own. */
void kl_churn_apply(struct kl_churn *churn, const struct kl_event *event, uint32_t stack);

void kl_churn_end_period(struct kl_churn *churn, bool is_steady);
void kl_churn_free(struct kl_churn *churn);

#endif
