/* One process's trace, memory snapshot or profile, as facts about it and a stream of events in time
 * order.
 */
#ifndef KL_READ_TRACE_H
#define KL_READ_TRACE_H

#include "decoder/read/names.h"
#include "libkernalin/format/file.h"

enum kl_ending {
    KL_ENDED_UNKNOWN,
    KL_ENDED_EXIT,
    KL_ENDED_KILLED,
    KL_STILL_RUNNING,
};

enum kl_signal {
    KL_HAPPENED, /* the record is an event */
    KL_GAP,      /* events are missing here */
    /* What was alive at this point. It comes only at the start, and after a gap. */
    KL_STATE_BEGINS,
    KL_RESTATED,
    KL_STATE_ENDS,
    KL_STATE_ENDS_PARTIAL,
};

struct kl_event {
    enum kl_signal signal;
    uint32_t thread;
    int64_t ns; /* since the recording began; record.ticks says of which moment */
    int64_t duration_ns;
    struct kl_record record;
};

struct kl_trace {
    bool has_header; /* else the identity is zeros, and the losses are unknown */
    bool header_was_mended;
    struct kl_identity identity; /* its texts are terminated */
    struct kl_job job;           /* zeros if unknown */
    enum kl_ending ending;
    int exit_status; /* -1 if unknown */
    bool recorder_stopped;
    bool wrapped;
    int64_t origin_ns; /* the wall clock at time 0; 0 if unknown */
    int64_t heartbeat_ns;
    uint64_t lost[KL_LOSS_CAUSES];
    int64_t first_loss_ns[KL_LOSS_CAUSES];
    double ns_per_tick;
    struct kl_history history; /* no buckets if it could not be read */
    struct kl_names names;

    /* What a snapshot may lack, and which release of PyTorch its schema suggests. */
    bool lacks_times;
    bool lacks_settings;
    unsigned likely_release;

    bool has_profiler_steps; /* a profile's steps are its own, and not the optimizer's */

    /* These grow as it is read. In a profile they mean invalid JSON, and a cut. */
    uint64_t unreadable_chunks;
    bool staging_damaged;
    double progress; /* 0 to 1 */

    bool opens_late; /* by the user's window, as is the next */
    bool closes_early;
    struct kl_windowing *windowing; /* NULL without one */

    struct kl_reader *reader; /* only one of these is set */
    struct kl_snapshot *snapshot;
    struct kl_profile *profile;
};

static inline bool kl_starts_mid_run(const struct kl_trace *trace)
{
    return trace->wrapped || trace->opens_late;
}

/* -1 if there is none. */
static inline int kl_rank_of(const struct kl_trace *trace)
{
    return (trace->has_header || trace->profile) && trace->identity.rank >= 0 ? trace->identity.rank
                                                                              : -1;
}

/* NULL on failure, and in `error` the cause and the cure, to follow the path in a sentence. */
struct kl_trace *kl_trace_open(const char *path, struct kl_arena *arena, const char **error);

/* Before the first event: skips to a recent keyframe, as if the ring had been that much smaller. */
void kl_trace_keep_latest(struct kl_trace *trace);

bool kl_trace_next(struct kl_trace *trace, struct kl_event *event);
void kl_trace_close(struct kl_trace *trace);

/* Just the header, unless it is damaged. */
bool kl_trace_peek(const char *path, struct kl_header *header);

/* The latest sign of life. */
const struct kl_anchor *kl_heartbeat(const struct kl_header *header);

#endif
