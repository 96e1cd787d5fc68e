/* Predictions for one device, each compared with a replay of the recording itself. */
#ifndef KL_REPLAY_WHATIF_H
#define KL_REPLAY_WHATIF_H

#include "decoder/replay/replay.h"

struct kl_prediction {
    const char *text; /* for PYTORCH_CUDA_ALLOC_CONF */
    struct kl_conf conf;
    bool is_recorded;      /* equivalent to the settings that the job had */
    const char *ruled_out; /* why the setting must not be advised, or NULL */
    struct kl_outcome outcome;
    struct kl_outcome
        other_way; /* the same as `outcome`, unless kl_try_other_placement() finds otherwise */
};

struct kl_whatif {
    const struct kl_trace *trace;
    const struct kl_device_memory *memory;
    struct kl_arena *arena;
    uint64_t limit_bytes; /* as the user gave it, or 0 */

    unsigned release; /* the job's, or the one whose policy fits the recording best */
    const char *recorded_text;
    struct kl_conf recorded_conf;
    const char *why_no_expandable; /* why not to advise expandable_segments, or NULL */
    bool opens_mid_run;

    struct kl_outcome baseline; /* the recording, as it was */
    /* The recorded settings, replayed just as the others are: under the limit given, and from a
     * rebuilt initial state. Savings are measured from here. */
    struct kl_outcome control;
    bool is_trusted; /* the baseline's peak is within 1%, and it fails where the job did */
};

/* Why there is nothing to replay, or NULL. */
const char *kl_why_no_replay(const struct kl_trace *trace, const struct kl_device_memory *memory);

/* The caller has set the first four fields. */
void kl_whatif_begin(struct kl_whatif *whatif);

/* Returns NULL, or what is wrong with the text. */
const char *kl_prepare(const struct kl_whatif *whatif, const char *text,
                       struct kl_prediction *prediction);
void kl_predict(const struct kl_whatif *whatif, struct kl_prediction *predictions, size_t count);

/* Where the driver's choice of addresses could matter, tries the opposite one. */
void kl_try_other_placement(const struct kl_whatif *whatif, struct kl_prediction *prediction);

void kl_trace_curve(const struct kl_whatif *whatif, const struct kl_prediction *prediction,
                    const struct kl_curve *curve);

/* The recorded settings, with the program changed. */
struct kl_outcome kl_replay_with_changes(const struct kl_whatif *whatif, unsigned suppositions);

/* How much less than the control the outcome reserved, or 0. */
uint64_t kl_saved_bytes(const struct kl_whatif *whatif, const struct kl_outcome *outcome);

#endif
