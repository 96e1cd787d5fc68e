#include "libkernalin/ring/last_work.h"

#include <string.h>

#include "libkernalin/host.h"

enum {
    STREAMS = 8,
    KEPT = 2048, /* twice what the driver queues */
};

struct kept {
    uint32_t thread;
    _Alignas(uint64_t) uint8_t record[KL_RECORD_HEAD_BYTES + KL_NCCL_FIELDS * sizeof(uint64_t)];
};

struct stream {
    uint64_t handle;
    uint8_t device;
    uint64_t launched_ticks;
    uint64_t count;    /* since the last sync */
    bool has_launched; /* since the last keyframe */
    struct kl_record progress;
};

static struct {
    struct stream stream[STREAMS];
    struct kept kept[STREAMS][KEPT];
} * work;

bool kl_last_work_open(void)
{
    work = kl_pages(sizeof *work);
    return work != NULL;
}

static struct stream *find(const struct kl_record *record)
{
    for (struct stream *stream = work->stream; stream < work->stream + STREAMS; stream++) {
        if (stream->launched_ticks && stream->handle == record->field[KL_STREAM] &&
            stream->device == record->device)
            return stream;
    }
    return NULL;
}

/* A stream with unfinished work keeps its place for as long as one without can give way. */
static struct stream *take_place(const struct kl_record *record)
{
    struct stream *chosen = work->stream;
    for (struct stream *stream = work->stream; stream < work->stream + STREAMS; stream++) {
        if (!stream->count != !chosen->count ? !stream->count
                                             : stream->launched_ticks < chosen->launched_ticks)
            chosen = stream;
    }
    *chosen = (struct stream){.handle = record->field[KL_STREAM], .device = record->device};
    return chosen;
}

static void keep(struct stream *stream, const struct kl_record *record, uint32_t thread)
{
    struct kept *kept = &work->kept[stream - work->stream][stream->count++ % KEPT];
    kept->thread = thread;
    memcpy(kept->record, record, kl_record_bytes(record->field_count));
}

static void apply_sync(const struct kl_record *sync, uint32_t thread)
{
    struct stream *synced = find(sync);
    if (synced && sync->op == KL_SYNC_STREAM_WAIT)
        keep(synced, sync, thread);
    for (struct stream *stream = work->stream; stream < work->stream + STREAMS; stream++) {
        bool is_covered = sync->op == KL_SYNC_CONTEXT
                              ? stream->device == sync->device
                              : sync->op == KL_SYNC_STREAM && stream == synced;
        if (is_covered && stream->launched_ticks <= sync->ticks - sync->duration)
            stream->count = 0;
    }
}

void kl_last_work_apply(const struct kl_record *record, uint32_t thread)
{
    struct stream *stream = NULL;
    if (kl_is_launch(record->kind, record->op) || record->kind == KL_NCCL_CALL) {
        stream = find(record);
        stream = stream ? stream : take_place(record);
        stream->launched_ticks = record->ticks;
        stream->has_launched = true;
        keep(stream, record, thread);
    } else if (record->kind == KL_SYNC) {
        apply_sync(record, thread);
    } else if (record->kind == KL_PROGRESS && (stream = find(record))) {
        memcpy(&stream->progress, record, kl_record_bytes(record->field_count));
    }
}

void kl_last_work_restate(kl_restater *restate, void *keyframe)
{
    for (struct stream *stream = work->stream; stream < work->stream + STREAMS; stream++) {
        bool is_busy = stream->has_launched && stream->progress.op == KL_PROGRESS_MOVING;
        stream->has_launched = false;
        if (!stream->count || is_busy)
            continue;
        uint64_t first = stream->count > KEPT ? stream->count - KEPT : 0;
        for (uint64_t index = first; index < stream->count; index++) {
            const struct kept *kept = &work->kept[stream - work->stream][index % KEPT];
            restate(keyframe, (const struct kl_record *)kept->record, kept->thread);
        }
        if (stream->progress.kind)
            restate(keyframe, &stream->progress, 0);
    }
}
