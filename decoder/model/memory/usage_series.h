/* One device's memory over time, for a chart: a bounded number of frames, each at the fullest
 * moment of its stretch of time, so that no peak is lost. Some frames also keep their blocks. */
#ifndef KL_MODEL_MEMORY_USAGE_SERIES_H
#define KL_MODEL_MEMORY_USAGE_SERIES_H

#include "decoder/model/memory/allocator_state.h"
#include "decoder/model/stacks/sites.h"

enum {
    KL_FILM_FRAMES = 2048
};

#define KL_NO_REQUESTS UINT64_MAX

struct kl_still {
    uint64_t ordinal; /* of the cache */
    int64_t ns;
    bool is_known;
    struct kl_ledger ledger;
    uint64_t library_bytes;
    uint64_t most_reserved_bytes; /* these two over the whole stretch */
    uint64_t least_live_bytes;
    uint64_t requests; /* of the demand, by the stretch's end */
    size_t line_count;
    float *line_bytes;
};

struct kl_reel {
    int64_t frame_ns;
    KL_LIST(struct kl_still) stills; /* the last is the open one */
};

/* A block or a segment, from the cache's ordinal `born` until just before `died`. */
struct kl_extra {
    uint64_t born;
    uint64_t died;
    uint64_t freed;
    uint64_t address;
    uint64_t bytes;
    uint32_t stack;
    bool is_segment;
    bool is_private;
};

/* What a line holds now, and held at the open frame's moment if that was mark number `mark`. */
struct kl_film_line {
    uint64_t key; /* its site's */
    uint32_t stack;
    int64_t bytes;
    int64_t marked_bytes;
    uint64_t mark;
};

struct kl_film {
    struct kl_sites *sites;
    size_t most_extras;
    int64_t start_ns;
    int64_t next_edge_ns;
    struct kl_still now;
    struct kl_reel chart;
    struct kl_reel maps;

    uint64_t marks;
    struct kl_table lines;
    uint32_t *line_of_stack; /* an index plus one */
    KL_LIST(struct kl_extra) extras;
    KL_LIST(struct kl_extra) open_extras; /* in the open map only */
};

struct kl_film *kl_film_new(struct kl_sites *sites, size_t most_extras);
void kl_film_free(struct kl_film *film);

/* Before an event changes the state, and after. */
void kl_film_advance(struct kl_film *film, int64_t ns);
void kl_film_look(struct kl_film *film, const struct kl_cache *cache, uint64_t held_bytes,
                  uint64_t requests);

void kl_film_change(struct kl_film *film, uint32_t stack, int64_t bytes);
void kl_film_ends(struct kl_film *film, struct kl_extra extra);

/* A keyframe begins: what lines hold, and the count of requests, start again. */
void kl_film_restart(struct kl_film *film);

/* After the cache has been finished. */
void kl_film_finish(struct kl_film *film);

/* The first map at or after an ordinal, or their count. */
size_t kl_map_from(const struct kl_film *film, uint64_t ordinal);

#endif
