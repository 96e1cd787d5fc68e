#include "decoder/read/ring/ring.h"

#include <stdlib.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/read/input.h"
#include "decoder/read/ring/chunks.h"
#include "decoder/read/ring/header.h"
#include "decoder/read/ring/staged.h"
#include "libkernalin/format/failure.h"

#define LEAST_LATEST_NS 2000000000

enum stage {
    BETWEEN_CHUNKS,
    IN_CHUNK,
    IN_STAGING,
};

struct ring_reader {
    int fd;
    struct kl_header header;
    struct kl_chunks chunks;
    struct kl_staged staged;
    uint64_t last_number; /* of the chunks that there should be */

    size_t first_place;
    uint64_t unreadable_names; /* chunks */

    enum stage stage;
    size_t next_place;
    uint64_t next_number;
    bool has_delivered;
    bool has_rescanned;
    bool lacks_state; /* the next keyframe is wanted */
    bool in_keyframe;
};

static inline struct ring_reader *reader_of(const struct kl_trace *trace)
{
    return trace->reader_state;
}

const struct kl_anchor *kl_heartbeat(const struct kl_header *header)
{
    return &header->heartbeat[header->heartbeats % 2];
}

/* One rate for the whole file, so that time never steps at a chunk's edge. Chunks carry checksums
 * and the heartbeat does not, so it is believed only where they allow. */
static void set_clock(struct kl_trace *trace)
{
    struct ring_reader *reader = reader_of(trace);
    const struct kl_chunk *newest = &reader->chunks.newest;
    const struct kl_anchor *start = trace->has_header ? &trace->identity.start : &newest->start;
    trace->start_ticks = start->ticks;
    trace->origin_ns = (int64_t)(start->wall_ns & INT64_MAX);
    trace->ns_per_tick =
        kl_ns_per_tick(start, newest->number ? &newest->anchor : kl_heartbeat(&reader->header));
    trace->heartbeat_ns = kl_moment_ns(trace, kl_heartbeat(&reader->header)->ticks);
}

static void take_header(struct kl_trace *trace)
{
    struct ring_reader *reader = reader_of(trace);
    struct kl_identity *identity = &trace->identity;
    *identity = reader->header.identity;
    trace->job = reader->header.job;
    identity->host[sizeof identity->host - 1] = '\0';
    identity->program[sizeof identity->program - 1] = '\0';
    kl_staged_read(&reader->staged, reader->fd, &reader->header,
                   kl_ending_of(&reader->header) == KL_STILL_RUNNING);
    trace->ending = kl_ending_of(&reader->header);
    if (trace->ending == KL_ENDED_EXIT && reader->header.exit_mark)
        trace->exit_status = (uint8_t)(reader->header.exit_mark - 1);
    if (trace->ending == KL_ENDED_KILLED)
        trace->signal = (uint8_t)reader->header.signal;
    trace->recorder_stopped = reader->header.state == KL_FILE_STOPPED;
    reader->chunks.knows_file_id = true;
    reader->chunks.file_id = identity->file_id;
    /* A later chunk may be half written, and staging still has its events. */
    if (trace->ending == KL_STILL_RUNNING)
        reader->chunks.last_number = reader->header.chunks_written;
    reader->last_number = reader->header.chunks_written;
}

/* A dead process may have been writing its newest chunk, and not have counted it yet. Or the count
 * itself is damaged. */
static void check_last_chunk(struct ring_reader *reader)
{
    struct kl_chunks *chunks = &reader->chunks;
    const struct kl_chunk_place *last =
        chunks->places.count ? &chunks->places.item[chunks->places.count - 1] : NULL;
    if (!last || last->number <= reader->last_number)
        return;
    reader->last_number = last->number;
    if (kl_chunks_load(chunks, last))
        return;
    reader->last_number--;
    chunks->places.count--;
}

static void read_losses_and_history(struct kl_trace *trace)
{
    const struct ring_reader *reader = reader_of(trace);
    for (unsigned cause = 0; cause < KL_LOSS_CAUSES; cause++) {
        trace->lost[cause] = reader->header.lost[cause];
        trace->first_loss_ns[cause] = kl_moment_ns(trace, reader->header.first_loss_ticks[cause]);
    }
    struct kl_history *history = &trace->history;
    kl_read_at(reader->fd, KL_HISTORY_OFFSET, history, sizeof *history);
    if (history->checksum != KL_CHECKSUM(history) || history->bucket_count > KL_HISTORY_BUCKETS)
        history->bucket_count = 0;
}

/* A sample from long before the end says nothing of it. */
static void read_host_memory(struct kl_trace *trace)
{
    kl_read_host_memory(reader_of(trace)->fd, trace->host_memory);
    if (trace->heartbeat_ns - kl_moment_ns(trace, trace->host_memory->ticks) > KL_SECOND)
        memset(trace->host_memory, 0, sizeof trace->host_memory);
}

/* A job that exits while we read moves its last chunks. */
static bool load(struct kl_trace *trace, struct kl_chunk_place place)
{
    struct ring_reader *reader = reader_of(trace);
    struct kl_chunks *chunks = &reader->chunks;
    if (kl_chunks_load(chunks, &place))
        return true;
    if (trace->ending != KL_STILL_RUNNING || reader->has_rescanned || trace->wrapped)
        return false;
    reader->has_rescanned = true;
    kl_chunks_scan(chunks);
    for (size_t index = 0; index < chunks->places.count; index++) {
        if (chunks->places.item[index].number == place.number)
            return kl_chunks_load(chunks, &chunks->places.item[index]);
    }
    return false;
}

/* All names are read first: a later copy makes up for an earlier one that is damaged or gone. */
static void read_names(struct kl_trace *trace)
{
    struct kl_chunks *chunks = &reader_of(trace)->chunks;
    for (size_t index = 0; index < chunks->places.count; index++) {
        if (chunks->places.item[index].type != KL_CHUNK_NAMES)
            continue;
        bool read = load(trace, chunks->places.item[index]) &&
                    kl_names_add(&trace->names, chunks->raw, chunks->head.column_bytes[0]);
        trace->unreadable_chunks += !read && trace->ending != KL_STILL_RUNNING;
    }
}

/* After a wrap the window opens at a keyframe, so that every event in it has its context. */
static void seek_keyframe(struct ring_reader *reader)
{
    const struct kl_chunks *chunks = &reader->chunks;
    size_t index = reader->next_place;
    while (index < chunks->places.count && !(chunks->places.item[index].flags & KL_KEYFRAME_FIRST))
        index++;
    if (index < chunks->places.count)
        reader->next_place = index;
    if (reader->next_place < chunks->places.count)
        reader->next_number = chunks->places.item[reader->next_place].number;
    reader->lacks_state = true;
}

static void rewind_ring(struct kl_trace *trace)
{
    struct ring_reader *reader = reader_of(trace);
    trace->unreadable_chunks = reader->unreadable_names;
    reader->stage = BETWEEN_CHUNKS;
    reader->next_place = reader->first_place;
    reader->next_number = 1;
    reader->has_delivered = reader->lacks_state = reader->in_keyframe = false;
    kl_staged_rewind(&reader->staged);
    if (trace->wrapped)
        seek_keyframe(reader);
}

static bool has_header(int fd)
{
    struct kl_header header;
    return kl_read_header(fd, &header, NULL);
}

static const char *open_ring(struct kl_trace *trace, int fd, const char *path,
                             struct kl_arena *arena)
{
    (void)path;
    struct ring_reader *reader = kl_new(1, sizeof *reader);
    trace->reader_state = reader;
    reader->fd = fd;
    reader->chunks = (struct kl_chunks){.fd = reader->fd, .last_number = UINT64_MAX};
    trace->has_header = kl_read_header(reader->fd, &reader->header, &trace->header_was_mended);
    if (trace->has_header && reader->header.identity.version > KL_FORMAT_VERSION)
        return kl_format(
            arena, "has format version %u, and this kernalin reads up to %u; upgrade kernalin",
            reader->header.identity.version, KL_FORMAT_VERSION);
    if (trace->has_header)
        take_header(trace);
    else
        memset(&reader->header, 0, sizeof reader->header);
    kl_chunks_scan(&reader->chunks);
    if (!trace->has_header && !reader->chunks.places.count)
        return kl_input_explain(reader->fd);
    if (trace->has_header)
        check_last_chunk(reader);
    if (trace->has_header && trace->identity.rank >= 0)
        trace->rank = trace->identity.rank;
    trace->wrapped = reader->chunks.wrapped;
    set_clock(trace);
    read_losses_and_history(trace);
    read_names(trace);
    read_host_memory(trace);
    kl_staged_start(&reader->staged, reader->last_number, &trace->names);
    reader->unreadable_names = trace->unreadable_chunks;
    rewind_ring(trace);
    return NULL;
}

/* The part after the keyframe must be long enough to have a steady state of its own. */
static void keep_latest(struct kl_trace *trace)
{
    struct ring_reader *reader = reader_of(trace);
    const struct kl_chunks *chunks = &reader->chunks;
    for (size_t index = chunks->places.count; index-- && index > reader->next_place;) {
        const struct kl_chunk_place *place = &chunks->places.item[index];
        if (!(place->flags & KL_KEYFRAME_FIRST) ||
            trace->heartbeat_ns - kl_moment_ns(trace, place->ticks) < LEAST_LATEST_NS)
            continue;
        reader->first_place = reader->next_place = index;
        trace->wrapped = true;
        seek_keyframe(reader);
    }
}

static void close_ring(void *reader_state)
{
    struct ring_reader *reader = reader_state;
    close(reader->fd);
    kl_chunks_free(&reader->chunks);
    kl_staged_free(&reader->staged);
    free(reader);
}

static bool give_signal(struct ring_reader *reader, struct kl_event *event, enum kl_signal signal)
{
    *event = (struct kl_event){.signal = signal};
    reader->has_delivered = true;
    return true;
}

/* A running job may overwrite its oldest chunks before we get to them. That is no damage: the
 * window just opens later. */
static bool give_gap(struct kl_trace *trace, struct kl_event *event, uint64_t chunk_count)
{
    struct ring_reader *reader = reader_of(trace);
    reader->stage = BETWEEN_CHUNKS;
    if (trace->ending == KL_STILL_RUNNING && trace->wrapped && !reader->has_delivered) {
        seek_keyframe(reader);
        return false;
    }
    trace->unreadable_chunks += chunk_count;
    reader->lacks_state = true;
    reader->in_keyframe = false;
    return give_signal(reader, event, KL_GAP);
}

/* This and the next return whether they have filled in `event`. */
static __attribute__((noinline)) bool enter_chunk(struct kl_trace *trace, struct kl_event *event)
{
    struct ring_reader *reader = reader_of(trace);
    struct kl_chunks *chunks = &reader->chunks;
    bool at_end = reader->next_place >= chunks->places.count;
    uint64_t number =
        at_end ? reader->last_number + 1 : chunks->places.item[reader->next_place].number;
    if (number > reader->next_number) {
        uint64_t missing = number - reader->next_number;
        reader->next_number = number;
        return give_gap(trace, event, missing);
    }
    if (at_end) {
        reader->stage = IN_STAGING;
        return false;
    }
    struct kl_chunk_place place = chunks->places.item[reader->next_place++];
    reader->next_number = number + 1;
    trace->progress = (double)reader->next_place / (double)chunks->places.count;
    bool opens_state =
        place.type == KL_CHUNK_KEYFRAME && place.flags & KL_KEYFRAME_FIRST && reader->lacks_state;
    if (place.type != KL_CHUNK_EVENTS && !opens_state &&
        !(place.type == KL_CHUNK_KEYFRAME && reader->in_keyframe))
        return false;
    if (!load(trace, place) || !kl_chunks_start_records(chunks))
        return give_gap(trace, event, 1);
    reader->stage = IN_CHUNK;
    reader->in_keyframe = place.type == KL_CHUNK_KEYFRAME;
    if (opens_state)
        return give_signal(reader, event, KL_STATE_BEGINS);
    /* A wrapped ring with no keyframe left to open at. */
    return reader->lacks_state && !reader->has_delivered && give_signal(reader, event, KL_GAP);
}

static bool leave_chunk(struct kl_trace *trace, struct kl_event *event)
{
    struct ring_reader *reader = reader_of(trace);
    const struct kl_chunk *head = &reader->chunks.head;
    reader->stage = BETWEEN_CHUNKS;
    if (reader->chunks.decoded_count != head->record_count)
        return give_gap(trace, event, 1);
    if (!reader->in_keyframe || !(head->flags & KL_KEYFRAME_LAST))
        return false;
    reader->in_keyframe = false;
    reader->lacks_state = head->flags & KL_KEYFRAME_PARTIAL;
    return give_signal(reader, event, reader->lacks_state ? KL_STATE_ENDS_PARTIAL : KL_STATE_ENDS);
}

static inline enum kl_signal signal_in_keyframe(unsigned kind)
{
    return kind <= KL_SYNC || kind == KL_PROGRESS || kind == KL_NCCL_CALL ? KL_RECALLED
                                                                          : KL_RESTATED;
}

/* False for a kind of record that only a later version knows. */
static __attribute__((noinline)) bool finish_rarer_record(struct kl_trace *trace,
                                                          struct kl_event *event)
{
    if (reader_of(trace)->in_keyframe)
        event->signal = signal_in_keyframe(event->record.kind);
    if (event->record.kind == KL_ACTIVITY || event->record.kind == KL_PM_SAMPLE)
        event->record.field[KL_WORK_START] =
            (uint64_t)kl_moment_ns(trace, event->record.field[KL_WORK_START]);
    for (unsigned field = KL_PROGRESS_REACHED;
         event->record.kind == KL_PROGRESS && field <= KL_PROGRESS_NEXT; field++) {
        uint64_t *ticks = &event->record.field[field];
        *ticks = *ticks ? (uint64_t)kl_moment_ns(trace, *ticks) : 0;
    }
    return event->record.kind && event->record.kind < KL_KIND_END;
}

static KL_ALWAYS_INLINE bool give_record(struct kl_trace *trace, struct kl_event *event)
{
    struct ring_reader *reader = reader_of(trace);
    const struct kl_record *record = &event->record;
    event->signal = KL_HAPPENED;
    event->ns = kl_moment_ns(trace, record->ticks);
    event->duration_ns = record->duration ? kl_span_ns(trace, record->duration) : 0;
    reader->has_delivered = true;
    return (record->kind && record->kind <= KL_ALLOCATOR && !reader->in_keyframe) ||
           finish_rarer_record(trace, event);
}

static KL_ALWAYS_INLINE bool next_event(struct kl_trace *trace, struct kl_event *event)
{
    struct ring_reader *reader = reader_of(trace);
    for (bool given = false; !given;) {
        if (reader->stage == IN_CHUNK) {
            given = kl_chunks_next_record(&reader->chunks, &event->record, &event->thread)
                        ? give_record(trace, event)
                        : leave_chunk(trace, event);
        } else if (reader->stage == BETWEEN_CHUNKS) {
            given = enter_chunk(trace, event);
        } else {
            reader->in_keyframe = false;
            bool more = kl_staged_next(&reader->staged, &event->record, &event->thread);
            trace->end_is_damaged = reader->staged.damaged;
            if (!more)
                return false;
            given = give_record(trace, event);
        }
    }
    return true;
}

static bool fill_batch(struct kl_trace *trace, struct kl_event_batch *batch)
{
    return kl_fill_batch(trace, batch, next_event);
}

static void describe_damage(const struct kl_trace *trace, struct kl_arena *arena,
                            kl_sentences *sentences)
{
    if (!trace->has_header)
        *KL_PUSH(sentences) =
            "The file's header is damaged: its process and its last events are unknown.";
    if (trace->header_was_mended)
        *KL_PUSH(sentences) = "The file's header is damaged, but nothing was lost.";
    if (trace->unreadable_chunks)
        *KL_PUSH(sentences) =
            kl_format(arena, "%s chunk%s %s; the rest was read.",
                      kl_number((double)trace->unreadable_chunks).text,
                      trace->unreadable_chunks == 1 ? " was" : "s were",
                      trace->ending == KL_STILL_RUNNING ? "damaged, or overwritten while being read"
                                                        : "damaged or cut off");
    if (trace->end_is_damaged)
        *KL_PUSH(sentences) =
            "Some of the file's last events are damaged or cut off; the rest was read.";
    if (trace->recorder_stopped)
        *KL_PUSH(sentences) = "Recording stopped early, as the job's stderr says; the job went on.";
    if (trace->ending == KL_ENDED_KILLED && trace->identity.durability == KL_DURABLE_ON_FLUSH)
        *KL_PUSH(sentences) =
            "Events were staged in memory, so the last quarter second may be missing.";
}

const struct kl_reader kl_ring_reader = {
    .source =
        {
            .name = "trace",
            .title = "A Kernalin trace",
            .capabilities = KL_DRIVER_CALLS | KL_DRIVER_MEMORY | KL_ALLOCATOR_EVENTS |
                            KL_ALLOCATOR_SETTINGS | KL_MEMORY_LIMIT | KL_PYTHON_GC | KL_TIMES |
                            KL_WHOLE_RUN | KL_ENDING | KL_FULL_PATHS | KL_PINNED_MEMORY,
            .has_mangled_nodes = true,
            .if_damaged = "part of the trace is unreadable; copy or record it again",
            .if_too_short =
                "too little time after warm-up; let the loop run for two seconds or more",
        },
    .recognizes = has_header,
    .open = open_ring,
    .next = next_event,
    .rewind = rewind_ring,
    .close = close_ring,
    .fill = fill_batch,
    .keep_latest = keep_latest,
    .describe_damage = describe_damage,
};
