/* The field numbers are those of Perfetto's perfetto_trace.proto. */
#include "decoder/render/export/perfetto_tracks.h"

#include <stdlib.h>

#include "libkernalin/format/hash.h"

// clang-format off
enum { TRACE_PACKET = 1 };
enum { TIMESTAMP = 8, SEQUENCE = 10, TRACK_EVENT, INTERNED, SEQUENCE_FLAGS, TRACK = 60 };
enum { STATE_CLEARED = 1, NEEDS_STATE };
enum { TRACK_UUID = 1, TRACK_NAME, TRACK_PROCESS, TRACK_THREAD, TRACK_PARENT, TRACK_COUNTER = 8 };
enum { PID = 1, TID, PROCESS_NAME = 6 };
enum { COUNTER_UNIT = 3, UNIT_BYTES = 3 };
enum { EVENT_NOTE = 4, EVENT_TYPE = 9, EVENT_NAME_ID, EVENT_TRACK, EVENT_PLACE_ID = 34,
       EVENT_VALUE = 44, EVENT_FLOW = 47 };
enum { SLICE_BEGIN = 1, SLICE_END, INSTANT, COUNTER };
enum { NOTE_TEXT = 6, NOTE_NAME = 10 };
enum { INTERNED_NAME = 2, INTERNED_PLACE = 4 };
enum { IID = 1, NAME_TEXT, PLACE_FILE = 2, PLACE_FUNCTION, PLACE_LINE };
// clang-format on

#define PROCESS_TRACK UINT64_MAX

static uint64_t uuid_of(const struct kl_tracks *tracks, uint64_t id)
{
    return kl_hash_mix(kl_hash_mix(0, tracks->sequence), id) >> 16 | 1;
}

static size_t open_packet(struct kl_tracks *tracks, unsigned flags)
{
    size_t packet = kl_pb_open(&tracks->packet, TRACE_PACKET);
    kl_pb_number(&tracks->packet, SEQUENCE, tracks->sequence);
    kl_pb_number(&tracks->packet, SEQUENCE_FLAGS, flags);
    return packet;
}

static void send(struct kl_tracks *tracks, size_t inner, size_t packet)
{
    kl_pb_close(&tracks->packet, inner);
    kl_pb_close(&tracks->packet, packet);
    fwrite_unlocked(tracks->packet.item, 1, tracks->packet.count, tracks->out);
    tracks->packet.count = 0;
}

void kl_tracks_open(struct kl_tracks *tracks, uint32_t pid, const char *name)
{
    kl_message *message = &tracks->packet;
    tracks->names = tracks->places = KL_TABLE_OF(uint64_t);
    size_t packet = open_packet(tracks, STATE_CLEARED);
    size_t track = kl_pb_open(message, TRACK);
    kl_pb_number(message, TRACK_UUID, uuid_of(tracks, PROCESS_TRACK));
    size_t process = kl_pb_open(message, TRACK_PROCESS);
    kl_pb_number(message, PID, pid);
    kl_pb_text(message, PROCESS_NAME, name);
    kl_pb_close(message, process);
    send(tracks, track, packet);
}

void kl_tracks_close(struct kl_tracks *tracks)
{
    kl_table_free(&tracks->names);
    kl_table_free(&tracks->places);
    free(tracks->packet.item);
}

void kl_add_track(struct kl_tracks *tracks, uint64_t track, enum kl_track_kind kind,
                  const char *name)
{
    kl_message *message = &tracks->packet;
    size_t packet = open_packet(tracks, NEEDS_STATE);
    size_t descriptor = kl_pb_open(message, TRACK);
    kl_pb_number(message, TRACK_UUID, uuid_of(tracks, track));
    kl_pb_number(message, TRACK_PARENT, uuid_of(tracks, PROCESS_TRACK));
    kl_pb_text(message, TRACK_NAME, name);
    if (kind != KL_TRACK_SLICES) {
        size_t counter = kl_pb_open(message, TRACK_COUNTER);
        if (kind == KL_TRACK_BYTES)
            kl_pb_number(message, COUNTER_UNIT, UNIT_BYTES);
        kl_pb_close(message, counter);
    }
    send(tracks, descriptor, packet);
}

void kl_add_thread(struct kl_tracks *tracks, uint64_t track, uint32_t pid, uint32_t thread)
{
    kl_message *message = &tracks->packet;
    size_t packet = open_packet(tracks, NEEDS_STATE);
    size_t descriptor = kl_pb_open(message, TRACK);
    kl_pb_number(message, TRACK_UUID, uuid_of(tracks, track));
    size_t own = kl_pb_open(message, TRACK_THREAD);
    kl_pb_number(message, PID, pid);
    kl_pb_number(message, TID, thread & INT32_MAX);
    kl_pb_close(message, own);
    send(tracks, descriptor, packet);
}

/* Returns whether it is new. */
static bool find_iid(struct kl_table *table, uint64_t key, uint64_t *iid)
{
    size_t before = table->count;
    const uint64_t *entry = kl_table_get(table, key);
    *iid = (uint64_t)(entry - (const uint64_t *)table->entries) + 1;
    return table->count > before;
}

static uint64_t hash_of(uint64_t seed, const char *text)
{
    return text ? kl_hash_bytes(seed, text, strlen(text)) : seed;
}

/* Each of these two adds to the packet what the sequence has not had yet. */
static uint64_t intern_name(struct kl_tracks *tracks, const char *name)
{
    uint64_t iid = 0;
    if (find_iid(&tracks->names, hash_of(0, name), &iid)) {
        size_t entry = kl_pb_open(&tracks->packet, INTERNED_NAME);
        kl_pb_number(&tracks->packet, IID, iid);
        kl_pb_text(&tracks->packet, NAME_TEXT, name);
        kl_pb_close(&tracks->packet, entry);
    }
    return iid;
}

static uint64_t intern_place(struct kl_tracks *tracks, const struct kl_place *place)
{
    uint64_t iid = 0;
    if (place && place->file &&
        find_iid(&tracks->places, hash_of(hash_of(place->line, place->file), place->function),
                 &iid)) {
        size_t entry = kl_pb_open(&tracks->packet, INTERNED_PLACE);
        kl_pb_number(&tracks->packet, IID, iid);
        kl_pb_text(&tracks->packet, PLACE_FILE, place->file);
        kl_pb_text(&tracks->packet, PLACE_FUNCTION, place->function ? place->function : "");
        kl_pb_number(&tracks->packet, PLACE_LINE, place->line);
        kl_pb_close(&tracks->packet, entry);
    }
    return iid;
}

static size_t open_event(struct kl_tracks *tracks, unsigned type, uint64_t track, int64_t ns)
{
    kl_pb_number(&tracks->packet, TIMESTAMP, (uint64_t)tracks->origin_ns + (uint64_t)ns);
    size_t event = kl_pb_open(&tracks->packet, TRACK_EVENT);
    kl_pb_number(&tracks->packet, EVENT_TYPE, type);
    kl_pb_number(&tracks->packet, EVENT_TRACK, uuid_of(tracks, track));
    return event;
}

static void put_named(struct kl_tracks *tracks, unsigned type, const struct kl_slice *slice)
{
    kl_message *message = &tracks->packet;
    size_t packet = open_packet(tracks, NEEDS_STATE);
    size_t before = message->count;
    size_t interned = kl_pb_open(message, INTERNED);
    uint64_t name = intern_name(tracks, slice->name);
    uint64_t place = intern_place(tracks, slice->place);
    if (message->count == interned)
        message->count = before;
    else
        kl_pb_close(message, interned);
    size_t event = open_event(tracks, type, slice->track, slice->ns);
    kl_pb_number(message, EVENT_NAME_ID, name);
    if (place)
        kl_pb_number(message, EVENT_PLACE_ID, place);
    if (slice->flow)
        kl_pb_fixed(message, EVENT_FLOW,
                    kl_hash_mix(kl_hash_mix(1, tracks->sequence), slice->flow));
    if (slice->detail) {
        size_t note = kl_pb_open(message, EVENT_NOTE);
        kl_pb_text(message, NOTE_NAME, "detail");
        kl_pb_text(message, NOTE_TEXT, slice->detail);
        kl_pb_close(message, note);
    }
    send(tracks, event, packet);
}

void kl_begin_slice(struct kl_tracks *tracks, const struct kl_slice *slice)
{
    put_named(tracks, SLICE_BEGIN, slice);
}

void kl_put_instant(struct kl_tracks *tracks, const struct kl_slice *slice)
{
    put_named(tracks, INSTANT, slice);
}

void kl_end_slice(struct kl_tracks *tracks, uint64_t track, int64_t ns)
{
    size_t packet = open_packet(tracks, NEEDS_STATE);
    send(tracks, open_event(tracks, SLICE_END, track, ns), packet);
}

void kl_put_counter(struct kl_tracks *tracks, uint64_t track, int64_t ns, double value)
{
    size_t packet = open_packet(tracks, NEEDS_STATE);
    size_t event = open_event(tracks, COUNTER, track, ns);
    kl_pb_double(&tracks->packet, EVENT_VALUE, value);
    send(tracks, event, packet);
}
