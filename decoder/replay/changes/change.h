/* Replays a program as it would run after a change to the job. */
#ifndef KL_REPLAY_CHANGES_CHANGE_H
#define KL_REPLAY_CHANGES_CHANGE_H

#include "decoder/replay/changes/layers.h"

/* A zeroed one changes nothing. */
struct kl_job_change {
    const struct kl_conf *conf; /* in place of the recorded settings */
    uint64_t old_batch;         /* as kl_find_batch_tensors() was given it, or any multiple */
    uint64_t new_batch;
    enum {
        KL_LIKELY,
        KL_AT_LEAST, /* each doubtful tensor is taken the way that needs less */
        KL_AT_MOST,
    } bound;
    const kl_layers *checkpointed;
    bool accumulates; /* gradients stay between backward passes */
    bool fuses_optimizer;
    bool drops_checkpoint; /* the one that was loaded */
    bool ends_at_failure;  /* nothing is added for the rest of the step */
};

struct kl_changed_outcome {
    struct kl_outcome replay;
    uint64_t peak_requested_bytes; /* whether or not they fit */
};

struct kl_changed_outcome kl_try_change(const struct kl_program *program,
                                        const struct kl_job_change *change);

static inline bool kl_fits(const struct kl_changed_outcome *outcome)
{
    return !outcome->replay.fails_anew;
}

#endif
