/* The launches that are not known to have finished, stream by stream. A sync that returns, and a
 * progress mark that the GPU has reached, each show that the launches before them have. */
#ifndef KL_MODEL_RUN_PENDING_WORK_H
#define KL_MODEL_RUN_PENDING_WORK_H

#include "decoder/base/table.h"
#include "decoder/read/trace.h"
#include "libkernalin/format/failure.h"

enum kl_pending_trait {
    KL_IS_GRAPH = 1 << 0,
    KL_IS_COLLECTIVE = 1 << 1, /* or a graph that holds one */
    KL_IS_EVENT_WAIT = 1 << 2, /* no launch: the stream waits, as for another */
    KL_IS_NEW = 1 << 3,        /* its kernel's first launch in the trace */
};

enum {
    KL_KERNEL_BITS = 1 << 16
};

struct kl_pending_launch {
    int64_t ns;        /* when the call returned */
    int64_t middle_ns; /* surely within the call, though the trace's times have a tolerance */
    uint32_t stack;
    uint32_t kernel;
    uint32_t blocks;
    uint32_t traits;
    uint64_t step; /* optimizer steps before it */
};

struct kl_stream_work {
    uint64_t key;
    unsigned device;
    KL_LIST(struct kl_pending_launch) launches; /* oldest first */

    /* By its latest progress record. */
    bool has_marks;
    bool is_moving;
    int64_t recorded_ns;
    int64_t moved_ns;
    int64_t reached_ns;
    int64_t next_ns; /* 0 if the GPU had reached every mark */
};

struct kl_pending_work {
    struct kl_table streams;
    struct kl_stream_work *latest;
    uint64_t step;      /* optimizer steps so far */
    int64_t skipped_ns; /* until when launches went unrecorded, for the budget; 0 if never */
    int64_t synced_ns;  /* when the latest sync that succeeded began */
    uint8_t launched[KL_KERNEL_BITS / 8]; /* by id; of two that collide, the later is not new */
};

/* Some of a stream's launches, as indices. */
struct kl_launch_span {
    size_t first;
    size_t end;
};

void kl_pending_init(struct kl_pending_work *pending);
void kl_pending_free(struct kl_pending_work *pending);

void kl_pending_add(struct kl_pending_work *pending, const struct kl_event *call, uint32_t stack,
                    unsigned traits);

/* Takes a sync or a copy that succeeded, or a progress or a cost record. */
void kl_pending_apply(struct kl_pending_work *pending, const struct kl_event *event);

/* Those of which one was running when the stream stopped. A record of a moving stream bounds them
 * from above only if it is from `stopped_ns` or later. None if it may be one that was skipped. */
struct kl_launch_span kl_running_launches(const struct kl_pending_work *pending,
                                          const struct kl_stream_work *stream, int64_t stopped_ns);

/* Whether a call of the host's waits for this stream. */
bool kl_awaits_stream(const struct kl_event *call, const struct kl_stream_work *stream);

#endif
