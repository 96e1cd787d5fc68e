/* Perfetto's packets: tracks, and the slices and counters on them. One sequence for each process.
 */
#ifndef KL_RENDER_EXPORT_PERFETTO_TRACKS_H
#define KL_RENDER_EXPORT_PERFETTO_TRACKS_H

#include <stdio.h>

#include "decoder/base/table.h"
#include "decoder/model/stacks/addr2line.h"
#include "decoder/render/encode/protobuf.h"

struct kl_tracks {
    FILE *out;
    uint32_t sequence; /* from 1 */
    int64_t origin_ns; /* on the wall clock */
    kl_message packet;
    struct kl_table names;
    struct kl_table places;
};

enum kl_track_kind {
    KL_TRACK_SLICES,
    KL_TRACK_BYTES,
    KL_TRACK_NUMBERS,
};

struct kl_slice {
    uint64_t track;
    int64_t ns;
    const char *name;
    const struct kl_place *place; /* these three may be NULL, or 0 */
    const char *detail;
    uint64_t flow;
};

/* The first three fields are set. */
void kl_tracks_open(struct kl_tracks *tracks, uint32_t pid, const char *name);
void kl_tracks_close(struct kl_tracks *tracks);

/* A track's id is the caller's own, and need be unique only within the process. */
void kl_add_track(struct kl_tracks *tracks, uint64_t track, enum kl_track_kind kind,
                  const char *name);
void kl_add_thread(struct kl_tracks *tracks, uint64_t track, uint32_t pid, uint32_t thread);

void kl_begin_slice(struct kl_tracks *tracks, const struct kl_slice *slice);
void kl_end_slice(struct kl_tracks *tracks, uint64_t track, int64_t ns);
void kl_put_instant(struct kl_tracks *tracks, const struct kl_slice *slice);
void kl_put_counter(struct kl_tracks *tracks, uint64_t track, int64_t ns, double value);

#endif
