/* The launches whose hardware counters were read, and the GPU's PM samples. */
#ifndef KL_MODEL_KERNELS_COUNTERS_H
#define KL_MODEL_KERNELS_COUNTERS_H

#include "decoder/model/memory/address_kinds.h"
#include "decoder/model/memory/allocator_state.h"
#include "libkernalin/format/counters.h"

/* The allocations that a launch's arguments point into. */
struct kl_footprint {
    bool is_partial;
    size_t count;
    struct kl_address_range range[KL_MAX_ADDRESSES];
};

struct kl_launch_name {
    uint32_t kernel;
    uint32_t shared_bytes; /* dynamic */
    uint32_t stack;
    uint64_t grid;
    uint64_t block;
};

struct kl_counted_launch {
    uint64_t number;
    struct kl_launch_name name;
    double value[KL_COUNTERS]; /* NAN if it was not in this launch's group */
    uint64_t source_line[KL_LINE_CAUSES][KL_LINES_PER_CAUSE];
    bool has_source_lines; /* and then nothing else */
    struct kl_footprint footprint;
    struct kl_launch_name next; /* has no kernel unless a launch came straight after */
    struct kl_footprint next_footprint;
};

struct kl_counters {
    struct kl_table launches;
    uint64_t blocks_searched;
    double pm_sample_ns[KL_PM_SAMPLE_SHARES];
    double pm_sample_busy_ns[KL_PM_SAMPLE_SHARES];
};

void kl_counters_init(struct kl_counters *counters);
void kl_counters_free(struct kl_counters *counters);

/* A keyframe repeats these records, and reading one twice changes nothing. */
void kl_counters_apply(struct kl_counters *counters, const struct kl_event *event,
                       const struct kl_cache *cache, const kl_addresses *addresses);

void kl_counters_pm_sample(struct kl_counters *counters, const struct kl_record *pm_sample);

/* NAN if unknown. */
double kl_footprint_bytes(const struct kl_footprint *footprint);
double kl_common_bytes(const struct kl_footprint *one, const struct kl_footprint *other);

#endif
