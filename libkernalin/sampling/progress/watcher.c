#include "libkernalin/sampling/progress/watcher.h"

#include "libkernalin/clock.h"
#include "libkernalin/format/failure.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/progress/marks.h"
#include "libkernalin/session.h"

#define STILL_NS (250 * KL_MS)

struct position {
    uint32_t reached;
    bool has_next;
};

static struct {
    uint32_t generation;
    struct watched {
        struct position position;
        bool is_recorded;
        bool is_still;
        uint64_t moved_ns;
        uint64_t moved_ticks;
    } stream[KL_MARKED_STREAMS];
} watcher;

/* The GPU may reach a mark before the host has counted it. */
static struct position position_of(const struct kl_marked_stream *stream)
{
    uint32_t reached = atomic_load(stream->reached);
    return (struct position){reached, (int32_t)(atomic_load(&stream->queued) - reached) > 0};
}

static bool record(const struct kl_marked_stream *stream, enum kl_progress_op op,
                   struct position position, uint64_t since_ticks)
{
    _Atomic uint64_t *queued_ticks = stream->queued_ticks;
    bool is_kept = (int32_t)(atomic_load(&stream->queued) - position.reached) < KL_MARKS_KEPT - 1;
    struct kl_record progress = {
        .kind = KL_PROGRESS,
        .op = op,
        .field_count = KL_PROGRESS_FIELDS,
        .device = stream->device,
        .ticks = kl_ticks(),
        .field[KL_STREAM] = stream->handle,
        .field[KL_PROGRESS_THREAD] = stream->thread,
    };
    progress.duration = since_ticks ? progress.ticks - since_ticks : 0;
    if (is_kept)
        progress.field[KL_PROGRESS_REACHED] = queued_ticks[position.reached % KL_MARKS_KEPT];
    if (is_kept && position.has_next)
        progress.field[KL_PROGRESS_NEXT] = queued_ticks[(position.reached + 1) % KL_MARKS_KEPT];
    return kl_stage(KL_LOSS_DRIVER_MEMORY, &progress);
}

static bool has_marks(const struct kl_marked_stream *stream)
{
    return atomic_load(&stream->is_ready) && atomic_load(&stream->queued);
}

static void watch(const struct kl_marked_stream *stream, struct watched *watched, uint64_t now_ns)
{
    struct position position = position_of(stream);
    if (!watched->moved_ns || position.reached != watched->position.reached ||
        position.has_next != watched->position.has_next) {
        watched->position = position;
        watched->moved_ns = now_ns;
        watched->moved_ticks = kl_ticks();
    }
    bool is_still = now_ns - watched->moved_ns >= STILL_NS;
    if (watched->is_recorded && is_still == watched->is_still)
        return;
    watched->is_still = is_still;
    watched->is_recorded = record(stream, is_still ? KL_PROGRESS_STILL : KL_PROGRESS_MOVING,
                                  position, is_still ? watched->moved_ticks : 0);
}

void kl_progress_watch(void)
{
    unsigned count = 0;
    const struct kl_marked_stream *streams = kl_marked_streams(&count);
    uint64_t now_ns = kl_clock_ns(CLOCK_MONOTONIC);
    if (watcher.generation != kl_session_generation)
        memset(&watcher, 0, sizeof watcher);
    watcher.generation = kl_session_generation;
    for (unsigned index = 0; index < count; index++) {
        if (has_marks(&streams[index]))
            watch(&streams[index], &watcher.stream[index], now_ns);
    }
}

void kl_progress_record_at_error(void)
{
    unsigned count = 0;
    const struct kl_marked_stream *streams = kl_marked_streams(&count);
    for (const struct kl_marked_stream *stream = streams; stream < streams + count; stream++) {
        if (has_marks(stream))
            record(stream, KL_PROGRESS_AT_ERROR, position_of(stream), 0);
    }
}
