/* One device's memory over time, for a chart: a bounded number of points, each at the fullest
 * moment of its interval, so that no peak is lost. Some points, the maps, also keep their
 * blocks. */
#ifndef KL_MODEL_MEMORY_USAGE_SERIES_H
#define KL_MODEL_MEMORY_USAGE_SERIES_H

#include "decoder/model/memory/allocator_state.h"
#include "decoder/model/stacks/sites.h"

enum {
    KL_USAGE_POINTS = 2048
};

#define KL_NO_REQUESTS UINT64_MAX

struct kl_usage_point {
    uint64_t ordinal; /* of the cache */
    int64_t ns;
    bool is_known;
    struct kl_cache_breakdown usage;
    uint64_t library_bytes;
    uint64_t most_reserved_bytes; /* these two over the whole interval */
    uint64_t least_live_bytes;
    uint64_t requests;                 /* of the replay script, by the interval's end */
    float role_bytes[KL_MEMORY_ROLES]; /* complete only at the end */
    size_t line_count;
    float *line_bytes;
};

struct kl_usage_points {
    int64_t point_ns;
    KL_LIST(struct kl_usage_point) points; /* the last is the open one */
};

/* A block or a segment, from the cache's ordinal `born` until just before `died`. */
struct kl_block_lifetime {
    uint64_t born;
    uint64_t died;
    uint64_t freed;
    uint64_t address;
    uint64_t bytes;
    uint32_t stack;
    bool is_segment;
    bool is_private;
};

/* What a line holds now, and held at the open point's moment if that was mark number `mark`. */
struct kl_usage_line {
    uint64_t key; /* its site's */
    uint32_t stack;
    int64_t bytes;
    int64_t marked_bytes;
    uint64_t mark;
};

struct kl_usage_series {
    struct kl_sites *sites;
    size_t most_lifetimes;
    int64_t start_ns;
    int64_t next_edge_ns;
    struct kl_usage_point now;
    struct kl_usage_points chart;
    struct kl_usage_points maps;

    uint64_t marks;
    struct kl_table lines;
    uint32_t *line_of_stack; /* an index plus one */
    KL_LIST(struct kl_block_lifetime) lifetimes;
    KL_LIST(struct kl_block_lifetime) open_lifetimes; /* in the open map only */
};

struct kl_usage_series *kl_usage_new(struct kl_sites *sites, size_t most_lifetimes);
void kl_usage_free(struct kl_usage_series *series);

/* Before an event changes the state, and after. */
void kl_usage_advance(struct kl_usage_series *series, int64_t ns);
void kl_usage_record(struct kl_usage_series *series, const struct kl_cache *cache,
                     uint64_t held_bytes, uint64_t requests);

void kl_usage_change(struct kl_usage_series *series, uint32_t stack, int64_t bytes);
void kl_usage_add_lifetime(struct kl_usage_series *series, struct kl_block_lifetime lifetime);

/* A tensor that was held from the ordinal `born` until just before `freed`. */
void kl_usage_add_role(struct kl_usage_series *series, uint64_t born, uint64_t freed,
                       enum kl_memory_role role, uint64_t bytes);

/* A keyframe begins: the lines' bytes, and the count of allocations, start again. */
void kl_usage_restart(struct kl_usage_series *series);

/* After the cache has been finished. */
void kl_usage_finish(struct kl_usage_series *series);

/* The index of the first map at or after an ordinal, or the number of maps. */
size_t kl_map_from(const struct kl_usage_series *series, uint64_t ordinal);

#endif
