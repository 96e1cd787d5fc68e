/* The layout of a trace file: header, history, staging blocks, then the ring of chunks.
 * docs/trace-format.md describes it. All numbers are little-endian. */
#ifndef KL_FORMAT_FILE_H
#define KL_FORMAT_FILE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libkernalin/format/hash.h"

#define KL_FILE_MAGIC "KERNALIN"
#define KL_FILE_SUFFIX ".kernalin"
#define KL_DEFAULT_DIR "kernalin-traces"
#define KL_CHUNK_MAGIC 0x1a4b4e5548434c4bU /* "KLCHUNK\x1a" */

enum {
    KL_FORMAT_VERSION = 2,
    KL_FILE_PAGE_BYTES = 4096,
    KL_HISTORY_OFFSET = KL_FILE_PAGE_BYTES,
    KL_STAGING_OFFSET = 2 * KL_FILE_PAGE_BYTES,
    KL_STAGING_BLOCK_BYTES = 4096,
    KL_LEAST_STAGING_BLOCKS = 256,
    KL_MAX_STAGING_BLOCKS = 2048,
    KL_CHUNK_ALIGNMENT = 8,
    KL_CHUNK_COLUMNS = 3,
    KL_MAX_COLUMN_BYTES = 1 << 20,
    KL_HISTORY_BUCKETS = 64,
};

/* One moment on all three clocks. */
struct kl_anchor {
    uint64_t ticks;
    uint64_t monotonic_ns;
    uint64_t wall_ns;
};

/* Measuring from the start of the run keeps old ticks, such as allocation times, accurate too. */
static inline double kl_ns_per_tick(const struct kl_anchor *start, const struct kl_anchor *later)
{
    if (later->ticks <= start->ticks || later->monotonic_ns <= start->monotonic_ns)
        return 1.0;
    return (double)(later->monotonic_ns - start->monotonic_ns) /
           (double)(later->ticks - start->ticks);
}

enum kl_durability {
    KL_DURABLE_ON_RETURN, /* staging is mapped from the file */
    KL_DURABLE_ON_FLUSH,  /* staging is private memory, written out a few times a second */
};

enum kl_file_state {
    KL_FILE_RECORDING,
    KL_FILE_EXITED,
    KL_FILE_STOPPED, /* the recorder gave up; the process went on */
    KL_FILE_CLOSED,  /* exited, and chunks now lie where staging was */
};

enum kl_loss {
    KL_LOSS_CALLS,         /* staging was full: launches, copies, syncs, marks, samples */
    KL_LOSS_ALLOCATOR,     /* staging was full, or the tracker failed a check */
    KL_LOSS_DRIVER_MEMORY, /* staging was full */
    KL_LOSS_NAMES,         /* the dictionary outgrew its share; no event is lost */
    KL_LOSS_UNKNOWN_ABI,   /* entry points handed out unhooked */
    KL_LOSS_CAUSES,
    KL_LOSS_SLOTS = 16,
};

/* Written once, before anything else. */
struct kl_identity {
    char magic[8];
    uint32_t version;
    uint32_t durability;
    uint64_t file_id;
    uint64_t cap_bytes;
    struct kl_anchor start;
    uint32_t pid;
    int32_t rank;           /* -1 if there is none */
    uint64_t process_start; /* in the kernel's clock ticks since boot: tells reused pids apart */
    uint64_t pid_namespace;
    uint32_t run_pid; /* the outermost ancestor that has the library preloaded */
    uint32_t uses_cpu_counter;
    uint64_t run_start;
    char boot_id[40];
    char host[72];
    char program[64];
    uint64_t checksum;
};

/* Written once. */
struct kl_job {
    char name[96];    /* empty if no launcher gave one */
    uint32_t size;    /* in ranks; 0 if unknown */
    uint32_t attempt; /* how often it has been restarted */
    uint64_t checksum;
};

/* Rewritten five times a second. The bytes are over all devices, and as of the last flush. */
struct kl_header_stats {
    uint64_t active_ns; /* on the monotonic clock: when the host last recorded anything */
    uint64_t steps;
    uint64_t step_ns; /* the mean of the latest steps; 0 if unknown */
    uint64_t live_bytes;
    uint64_t reserved_bytes;
    uint64_t driver_bytes;
    uint64_t checksum;
};

enum kl_answer {
    KL_ANSWER_NONE,
    KL_ANSWER_STARTED,
    KL_ANSWER_FINISHED,
    KL_ANSWER_ALREADY_ON,
    KL_ANSWER_TAKEN, /* another tool has CUPTI, or has had it */
    KL_ANSWER_NO_LIBRARY,
    KL_ANSWER_FAILED,
    KL_ANSWER_NOT_PRIVATE, /* users other than its owner can write the file */
};

/* Each word has the request's own number above bit 32. */
struct kl_commands {
    _Atomic uint64_t timeline_ms; /* the one part of a file that the recorder only reads */
    _Atomic uint64_t answer;
    uint8_t reserved[240];
};

struct kl_header {
    struct kl_identity identity;
    _Atomic uint32_t state;
    _Atomic uint32_t staging_blocks; /* how many blocks have ever been in use */
    _Atomic uint64_t chunks_written; /* raised after a chunk is whole, before blocks are reused */
    _Atomic uint64_t heartbeats;     /* heartbeat[heartbeats % 2] is the complete one */
    struct kl_anchor heartbeat[2];
    _Atomic uint64_t lost[KL_LOSS_SLOTS];
    _Atomic uint64_t first_loss_ticks[KL_LOSS_SLOTS];
    struct kl_commands commands;
    _Atomic uint32_t exit_mark;     /* the exit status plus one; 0 if it is not known */
    _Atomic uint32_t signal;        /* that ended the process; 0 if it is not known */
    _Atomic uint64_t sealed_ending; /* see seal.h */
    struct kl_identity spare_identity;
    struct kl_job job;
    struct kl_header_stats stats;
};

enum kl_block_state {
    KL_BLOCK_FREE,
    KL_BLOCK_OWNED,
    KL_BLOCK_SEALED,
};

enum {
    KL_BLOCK_HEAD_BYTES = 64,
    KL_BLOCK_DATA_BYTES = KL_STAGING_BLOCK_BYTES - KL_BLOCK_HEAD_BYTES,
    KL_NAMES_THREAD = 0, /* the owner of blocks that hold dictionary entries */
};

/* One thread appends; `used` is stored with release after each record. The compressor alone writes
 * the flush mark, in field order, so that the mark is valid after a kill between any two stores. */
struct kl_block {
    _Atomic uint32_t state;
    uint32_t thread;
    _Atomic uint64_t serial;
    _Atomic uint32_t used;
    _Atomic uint32_t open_mark; /* used + 1 while the record at `used` is a call in progress */
    _Atomic uint32_t flushed_before;
    uint32_t cpu;                 /* on which its thread took it, plus one; 0 if unknown */
    _Atomic uint64_t flush_chunk; /* once this chunk is written, flushed_after applies */
    _Atomic uint32_t flushed_after;
    uint32_t padding;
    _Atomic uint64_t sealed_contents; /* see seal.h */
    _Atomic uint64_t sealed_flush;
    uint8_t data[KL_BLOCK_DATA_BYTES];
};

enum kl_chunk_type {
    KL_CHUNK_EVENTS = 1,
    KL_CHUNK_NAMES,
    KL_CHUNK_KEYFRAME,
};

enum kl_chunk_flag {
    KL_KEYFRAME_FIRST = 1 << 0,
    KL_KEYFRAME_LAST = 1 << 1,
    KL_KEYFRAME_PARTIAL = 1 << 2, /* more was live than the keyframe holds */
    KL_CHUNK_CHAINED = 1 << 3,    /* it has records, in the encoding of version 2 */
};

/* A chained chunk goes on as packer.h says, and its `column_bytes` are 0. Any other is followed by
 * one checksummed zstd frame for each column that is not empty. */
struct kl_chunk {
    uint64_t magic;
    uint64_t file_id;
    uint64_t number;   /* from 1, with no gaps */
    uint64_t position; /* bytes of ring passed before this chunk, over all laps */
    uint64_t ring_bytes;
    struct kl_anchor start;
    struct kl_anchor anchor;
    uint16_t type;
    uint16_t flags;
    uint32_t record_count;
    uint32_t packed_bytes;
    uint32_t column_bytes[KL_CHUNK_COLUMNS];
    uint64_t checksum;
};

struct kl_history_bucket {
    uint64_t launches;
    uint64_t steps;
    uint64_t step_ticks; /* the summed length of those steps */
    uint64_t least_live_bytes;
    uint64_t most_live_bytes;
    uint64_t most_reserved_bytes;
    uint64_t most_driver_bytes;
};

/* The whole run, over all devices. When it fills, neighbours merge and the buckets double. */
struct kl_history {
    uint64_t bucket_ticks;
    uint64_t bucket_count;
    struct kl_history_bucket bucket[KL_HISTORY_BUCKETS];
    uint64_t checksum;
};

/* An eighth of the cap. */
static inline uint32_t kl_staging_blocks_for(uint64_t cap_bytes)
{
    uint64_t blocks = cap_bytes / 8 / KL_STAGING_BLOCK_BYTES;
    if (blocks < KL_LEAST_STAGING_BLOCKS)
        return KL_LEAST_STAGING_BLOCKS;
    return blocks < KL_MAX_STAGING_BLOCKS ? (uint32_t)blocks : KL_MAX_STAGING_BLOCKS;
}

/* Each checksummed structure ends with its checksum. */
#define KL_CHECKSUM(value) kl_hash_bytes(0, (value), sizeof *(value) - sizeof(uint64_t))

static inline size_t kl_chunk_bytes(size_t packed_bytes)
{
    size_t mask = KL_CHUNK_ALIGNMENT - 1;
    return sizeof(struct kl_chunk) + ((packed_bytes + mask) & ~mask);
}

_Static_assert(sizeof(struct kl_identity) == 280, "the identity is part of the format");
_Static_assert(sizeof(struct kl_header) == 1328, "the header is part of the format");
_Static_assert(sizeof(struct kl_block) == KL_STAGING_BLOCK_BYTES, "blocks tile the staging area");
_Static_assert(sizeof(struct kl_chunk) == 120, "the chunk head is part of the format");
_Static_assert(sizeof(struct kl_history) <= KL_FILE_PAGE_BYTES, "a kill cannot tear one page");

#endif
