/* The text of PYTORCH_CUDA_ALLOC_CONF, read as PyTorch reads it, and the sizes that follow. */
#ifndef KL_READ_ALLOCATOR_CONF_H
#define KL_READ_ALLOCATOR_CONF_H

#include <stdbool.h>

#include "decoder/base/memory.h"
#include "libkernalin/format/setting.h"

/* A release of PyTorch as one number: 2.11 is 211. */
enum {
    KL_UNKNOWN_RELEASE = 0,
    KL_NEWEST_RELEASE = 216, /* that the replay's policy has been checked against */
};

unsigned kl_parse_release(const char *version); /* takes NULL */

#define KL_BLOCK_GRANULE ((uint64_t)512)
#define KL_SMALL_REQUEST_BYTES KL_MIB /* and less */
#define KL_SMALL_SEGMENT_BYTES (2 * KL_MIB)
/* From this size an allocation gets a segment of its own. */
#define KL_OWN_SEGMENT_BYTES (10 * KL_MIB)
#define KL_NO_MAX_SPLIT UINT64_MAX

enum {
    KL_DIVISION_RANGES = 16 /* one for each doubling from 1 MiB */
};

struct kl_conf {
    uint64_t large_segment_bytes;
    uint64_t max_split_bytes;
    uint64_t oversize_slack_bytes; /* max_non_split_rounding_mb */
    uint64_t divisions[KL_DIVISION_RANGES];
    double collection_threshold;
    double memory_fraction; /* 0 if none is set */
    bool expandable;

    /* These describe only the latest text. Each key is one that the text named, or NULL. */
    bool sets_slack;
    bool async_backend;
    const char *idle_key;       /* changes nothing in how device memory is laid out */
    const char *unmodelled_key; /* may change the layout, in a way that the replay does not model */
};

struct kl_conf kl_default_conf(void);

/* As in PyTorch, some settings outlast a later text and others do not. Returns NULL, or the mistake
 * and its fix. With `trusted`, PyTorch has accepted the text, so keys not known here are
 * skipped. */
const char *kl_conf_apply(struct kl_conf *conf, const char *text, unsigned release, bool trusted,
                          struct kl_arena *arena);

static inline uint64_t kl_round_up(uint64_t bytes, uint64_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static inline uint64_t kl_rounded_bytes(const struct kl_conf *conf, uint64_t requested)
{
    if (requested < KL_BLOCK_GRANULE)
        return KL_BLOCK_GRANULE;
    unsigned log = 63 - (unsigned)__builtin_clzll(requested);
    unsigned range = log > 20 ? log - 20 : 0;
    uint64_t divisions =
        conf->divisions[range < KL_DIVISION_RANGES ? range : KL_DIVISION_RANGES - 1];
    if (divisions > 1 && requested > KL_BLOCK_GRANULE * divisions)
        return kl_round_up(requested, ((uint64_t)1 << log) / divisions);
    return kl_round_up(requested, KL_BLOCK_GRANULE);
}

/* What the driver is asked for when no cached block fits. */
static inline uint64_t kl_segment_bytes(const struct kl_conf *conf, uint64_t rounded)
{
    if (rounded <= KL_SMALL_REQUEST_BYTES)
        return KL_SMALL_SEGMENT_BYTES;
    return rounded < KL_OWN_SEGMENT_BYTES ? conf->large_segment_bytes
                                          : kl_round_up(rounded, KL_SMALL_SEGMENT_BYTES);
}

#endif
