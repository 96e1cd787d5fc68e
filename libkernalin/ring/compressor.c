#include "libkernalin/ring/compressor.h"

#include <pthread.h>
#include <string.h>

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/format/bounds.h"
#include "libkernalin/format/merge.h"
#include "libkernalin/host.h"
#include "libkernalin/recent_time.h"
#include "libkernalin/ring/chunks.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/header_stats.h"
#include "libkernalin/ring/history.h"
#include "libkernalin/ring/keyframe_state.h"
#include "libkernalin/ring/open_calls.h"
#include "libkernalin/ring/placement.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/progress/watcher.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/window.h"

/* The host never wakes this thread, which would take a system call. So it polls, often enough that
 * a burst cannot fill staging in between. */
#define BUSY_POLL_NS (1 * KL_MS)
#define CALM_POLL_NS (8 * KL_MS) /* the most with small staging, or staging in memory */
#define LONGEST_POLL_NS (16 * KL_MS)
#define FASTEST_BLOCK_NS 12500 /* to fill one, at five million launches per second */
/* Mapped staging is already safe; flushing it only keeps the history fresh. */
#define MAPPED_FLUSH_NS (30 * KL_SECOND)
#define PRIVATE_FLUSH_NS (250 * KL_MS)
#define EXIT_WAIT_NS (2 * KL_SECOND)

enum {
    FLUSH_SHARE = 4,      /* of staging: large chunks compress better */
    USED_SHARE = 8,       /* of the blocks that are left, between two polls at the latest rate */
    GROWTH_SHARE = 8,     /* waits grow slowly, since one burst is often followed by another */
    CHECKPOINT_SHARE = 8, /* of the ring: for names, for a keyframe, and for the events between */
    /* Readers start at the oldest checkpoint, so small ones come twice as often. */
    SMALL_CHECKPOINT_SHARE = 512,
    SKEW_TICKS = 1 << 16, /* more than any two cores' clocks differ by */
};

struct compressor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool finishing;
    bool finished;
    _Atomic bool flush_is_wanted;

    size_t names_written;
    uint64_t names_packed_bytes;
    uint64_t checkpoint_position;
    bool checkpoint_was_large;
    uint64_t flushed_ns;
    bool was_sealed[KL_MAX_STAGING_BLOCKS];
    struct kl_merge merge;
};

static struct compressor *self;

static bool write_names(size_t from)
{
    size_t bytes = 0;
    const uint8_t *entries = kl_dictionary_entries(&bytes);
    uint64_t before = kl_chunks_written_bytes();
    if (!kl_chunks_write_names(entries + from, bytes - from))
        return false;
    self->names_written = bytes;
    self->names_packed_bytes =
        (from ? self->names_packed_bytes : 0) + (kl_chunks_written_bytes() - before);
    kl_dictionary_set_full(self->names_packed_bytes > kl_file.ring_bytes / CHECKPOINT_SHARE);
    return true;
}

/* Writes all the names and a keyframe again. The ring holds several such checkpoints at any
 * time. */
static bool write_checkpoint_if_due(void)
{
    uint64_t share = kl_file.ring_bytes / CHECKPOINT_SHARE;
    uint64_t before = kl_chunks_written_bytes();
    if (kl_chunks_position() - self->checkpoint_position <
        (self->checkpoint_was_large ? share : share / 2))
        return true;
    bool written = write_names(0) && kl_keyframe_state_write_keyframe(share);
    self->checkpoint_position = kl_chunks_position();
    self->checkpoint_was_large =
        kl_chunks_written_bytes() - before >= kl_file.ring_bytes / SMALL_CHECKPOINT_SHARE;
    return written;
}

static void gather(uint64_t cutoff_ticks)
{
    uint32_t count = kl_staging_touched_blocks();
    kl_merge_start(&self->merge, cutoff_ticks);
    for (uint32_t index = 0; index < count; index++) {
        const struct kl_block *block = &kl_file.blocks[index];
        uint32_t state = kl_block_state(block);
        self->was_sealed[index] = state == KL_BLOCK_SEALED;
        if (state == KL_BLOCK_FREE)
            continue;
        uint32_t used = kl_block_used(block);
        bool names = block->thread == KL_NAMES_THREAD;
        kl_merge_add(&self->merge, block, names ? used : atomic_load(&block->flushed_after), used);
    }
}

static void mark_flushed(void)
{
    uint64_t chunk = kl_chunks_next_number();
    for (uint32_t index = 0; index < self->merge.cursor_count; index++) {
        const struct kl_merge_cursor *cursor = &self->merge.cursor[index];
        struct kl_block *block = (struct kl_block *)cursor->block;
        uint32_t before = atomic_load(&block->flushed_after);
        if (before == cursor->at)
            continue;
        atomic_store(&block->sealed_flush, kl_seal_flush(before, cursor->at, chunk));
        atomic_store_explicit(&block->flushed_before, before, memory_order_release);
        atomic_store_explicit(&block->flush_chunk, chunk, memory_order_release);
        atomic_store_explicit(&block->flushed_after, cursor->at, memory_order_release);
    }
}

static void release_drained(void)
{
    for (uint32_t index = 0; index < self->merge.cursor_count; index++) {
        const struct kl_merge_cursor *cursor = &self->merge.cursor[index];
        struct kl_block *block = (struct kl_block *)cursor->block;
        if (cursor->at == cursor->end && self->was_sealed[block - kl_file.blocks])
            kl_staging_release(block);
    }
}

/* Writes one chunk. Names are written after the events are gathered and before they are written, so
 * that the file never holds an event without its names. */
static bool flush_once(uint64_t cutoff_ticks)
{
    gather(cutoff_ticks);
    if (!kl_file_is_intact() || !write_names(self->names_written))
        return false;
    if (self->merge.heap_count) {
        struct kl_encoder *encoder = kl_chunks_begin(KL_CHUNK_EVENTS);
        const struct kl_record *record = NULL;
        uint32_t thread = 0;
        while ((kl_encoder_has_room(encoder) || self->merge.is_within_free) &&
               (record = kl_file_copy_staged(kl_merge_next(&self->merge, &thread)))) {
            kl_encode(encoder, record, thread);
            kl_keyframe_state_apply(record, thread);
            kl_history_apply(record);
        }
        mark_flushed();
        if (!kl_chunks_write_records(0))
            return false;
    }
    release_drained();
    return write_checkpoint_if_due();
}

/* An allocator event is committed before the next on its device is stamped. So every event stamped
 * before the cutoff, which is read first, has all its predecessors in staging. */
static bool flush(uint64_t cutoff_ticks)
{
    atomic_store(&kl_recent_time.cutoff_ticks, cutoff_ticks);
    kl_placement_review();
    if (!kl_file.mapped)
        kl_open_calls_copy(cutoff_ticks);
    do {
        if (!flush_once(cutoff_ticks))
            return false;
    } while (self->merge.heap_count);
    self->flushed_ns = kl_clock_ns(CLOCK_MONOTONIC);
    return kl_history_write() && kl_file_publish_header();
}

static bool flush_is_due(void)
{
    uint32_t sealed = kl_staging_sealed_blocks();
    uint64_t period_ns = kl_file.mapped ? MAPPED_FLUSH_NS : PRIVATE_FLUSH_NS;
    return atomic_exchange(&self->flush_is_wanted, false) ||
           sealed >= kl_file.block_count / FLUSH_SHARE ||
           (sealed && kl_staging_free_blocks() < kl_file.block_count / 2) ||
           kl_clock_ns(CLOCK_MONOTONIC) - self->flushed_ns >= period_ns;
}

/* Sleeps, and tells whether the process is exiting. */
static bool pause_for(uint64_t wait_ns)
{
    struct timespec deadline = kl_deadline(CLOCK_MONOTONIC, wait_ns);
    pthread_mutex_lock(&self->lock);
    if (!self->finishing)
        pthread_cond_timedwait(&self->changed, &self->lock, &deadline);
    bool finishing = self->finishing;
    pthread_mutex_unlock(&self->lock);
    return finishing;
}

/* `filled` blocks were filled during the last wait. Launches are dropped once three quarters of the
 * blocks are in use, and an eighth is kept for those that come while the first chunk is written. */
static uint64_t next_wait_ns(uint64_t waited_ns, uint32_t filled)
{
    uint32_t kept = kl_file.block_count / 4 + kl_file.block_count / 8;
    uint32_t free_blocks = kl_staging_free_blocks();
    uint64_t left = free_blocks > kept ? free_blocks - kept : 0;
    uint64_t most_ns = kl_clamp(left * FASTEST_BLOCK_NS, CALM_POLL_NS,
                                kl_file.mapped ? LONGEST_POLL_NS : CALM_POLL_NS);
    if (kl_staging_sealed_blocks() >= kl_file.block_count / FLUSH_SHARE)
        return 0;
    waited_ns = waited_ns ? waited_ns : BUSY_POLL_NS;
    uint64_t wait_ns = waited_ns + waited_ns / GROWTH_SHARE;
    if (filled * wait_ns > left * waited_ns / USED_SHARE)
        wait_ns = left * waited_ns / USED_SHARE / filled;
    return kl_clamp(wait_ns, BUSY_POLL_NS, most_ns);
}

static bool run_until_exit(void)
{
    uint64_t wait_ns = BUSY_POLL_NS;
    uint32_t sealed_before = 0;
    while (wait_ns == 0 || !pause_for(wait_ns)) {
        if (!kl_file_is_intact() || !kl_file_reserve_staging(kl_staging_touched_blocks()))
            return false;
        kl_file_heartbeat();
        kl_header_stats_update();
        kl_progress_watch();
        kl_window_request_if_due();
        kl_budget_review(false);
        uint32_t filled = kl_staging_sealed_blocks() - sealed_before;
        uint64_t ending = 0;
        bool is_ending = kl_file_ending_is_new(&ending);
        bool flushes = is_ending || flush_is_due();
        if (is_ending) /* for the cutoff to pass the last event */
            kl_nap(BUSY_POLL_NS);
        if (kl_file.mapped || flushes)
            kl_timeline_take_request();
        if (flushes && !flush(kl_ticks() - SKEW_TICKS))
            return false;
        kl_file_mark_ending_flushed(ending);
        sealed_before = kl_staging_sealed_blocks();
        wait_ns = next_wait_ns(wait_ns, filled);
    }
    kl_file_heartbeat();
    kl_budget_review(true);
    if (!flush(kl_ticks() + SKEW_TICKS))
        return false;
    if (!kl_has_open_call())
        kl_chunks_compact();
    return true;
}

static void *run(void *unused)
{
    kl_self.busy = true;
    if (!run_until_exit()) {
        kl_file_say_why_stopped();
        kl_session_abandon();
    }
    pthread_mutex_lock(&self->lock);
    self->finished = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return unused;
}

bool kl_compressor_start(void)
{
    self = kl_pages(sizeof *self);
    if (!self || !kl_chunks_open() || !kl_keyframe_state_open())
        return false;
    kl_placement_open();
    kl_history_open();
    kl_header_stats_open();
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &attributes);
    pthread_mutex_init(&self->lock, NULL);
    self->flushed_ns = kl_clock_ns(CLOCK_MONOTONIC);
    return kl_spawn("kernalin-ring", run);
}

void kl_compressor_flush_soon(void)
{
    if (!kl_file.mapped)
        atomic_store(&self->flush_is_wanted, true);
}

uint64_t kl_compressor_cutoff_ticks(void)
{
    return atomic_load(&kl_recent_time.cutoff_ticks);
}

void kl_compressor_finish(void)
{
    struct timespec deadline = kl_deadline(CLOCK_MONOTONIC, EXIT_WAIT_NS);
    pthread_mutex_lock(&self->lock);
    self->finishing = true;
    pthread_cond_broadcast(&self->changed);
    while (!self->finished && pthread_cond_timedwait(&self->changed, &self->lock, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&self->lock);
}
