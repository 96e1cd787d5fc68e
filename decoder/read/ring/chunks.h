/* Finds the chunks of a ring file and unpacks them. Nothing in the file is trusted. */
#ifndef KL_READ_RING_CHUNKS_H
#define KL_READ_RING_CHUNKS_H

#include <zstd.h>

#include "decoder/base/memory.h"
#include "libkernalin/format/file.h"

struct kl_chunk_place {
    uint64_t number;
    uint64_t offset;
    uint64_t position;
    uint64_t ticks;
    uint16_t type;
    uint16_t flags;
};

struct kl_chunks {
    int fd;
    bool knows_file_id; /* else the first chunk found sets it */
    uint64_t file_id;
    uint64_t last_number; /* later chunks are ignored */

    KL_LIST(struct kl_chunk_place) places; /* by number, without those of earlier laps */
    struct kl_chunk newest;
    bool wrapped;

    ZSTD_DCtx *zstd;
    struct kl_chunk head; /* of the chunk in `raw` */
    uint8_t *packed;
    uint8_t *raw;
};

/* The caller has set the first four fields. */
void kl_chunks_scan(struct kl_chunks *chunks);

/* Leaves the columns in `raw`, one after another. False if the chunk is damaged or gone. */
bool kl_chunks_load(struct kl_chunks *chunks, const struct kl_chunk_place *place);

void kl_chunks_free(struct kl_chunks *chunks);

#endif
