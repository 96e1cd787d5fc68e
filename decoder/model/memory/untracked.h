/* GPU memory that no recorded call accounts for: the context, other processes, and a remainder.
 *
 * It is the used memory in an NVML sample, less what the process then held from the driver. A
 * sample counts only if no allocation or free ran while it was being taken. */
#ifndef KL_MODEL_MEMORY_UNTRACKED_H
#define KL_MODEL_MEMORY_UNTRACKED_H

#include "decoder/read/trace.h"

struct kl_untracked_reading {
    int64_t first_ns; /* of the samples in a row that agreed */
    int64_t last_ns;
    /* If NVML does not say which process is this one, everything is attributed to the context. */
    int64_t context_bytes;
    int64_t remainder_bytes;
    int64_t neighbour_bytes;
    bool knows_process;
};

/* A zeroed one is ready for use. */
struct kl_untracked {
    KL_LIST(struct kl_untracked_reading) readings;
    int64_t changed_ns; /* the latest driver allocation or free */
    int64_t loaded_ns;  /* the latest new kernel, graph or context */
    struct kl_untracked_reading waiting;
    bool has_waiting;
};

/* An allocation or a free. */
void kl_untracked_note_call(struct kl_untracked *untracked, const struct kl_event *event);

/* Each completes the previous sample. They return the untracked bytes of the whole device in that
 * sample, or -1 if it did not count. */
int64_t kl_untracked_sample(struct kl_untracked *untracked, const struct kl_event *event,
                            uint64_t held_bytes);
int64_t kl_untracked_finish(struct kl_untracked *untracked);

/* The nearest in time, or NULL. */
const struct kl_untracked_reading *kl_reading_near(const struct kl_untracked *untracked,
                                                   int64_t ns);

#endif
