/* Every step by which a staging block passes between threads, with its memory order.
 *
 * Its owner fills it, the compressor drains and frees it, and the stall sampler and other processes
 * read it meanwhile. test/orderings compiles this very file against a model of weak ordering. */
#ifndef KL_RING_HANDOFF_H
#define KL_RING_HANDOFF_H

#include "libkernalin/format/file.h"

/* `taken` has a bit for each of 64 blocks. On failure `seen` is read anew. */
static inline bool kl_block_claim(_Atomic(uint64_t) *taken, uint64_t *seen, uint32_t bit)
{
    return atomic_compare_exchange_weak_explicit(taken, seen, *seen | 1ULL << bit,
                                                 memory_order_acquire, memory_order_relaxed);
}

/* First, so that whoever sees anything of the block's new use also sees the new serial number. */
static inline void kl_block_renumber(struct kl_block *block, uint64_t serial)
{
    atomic_store_explicit(&block->serial, serial, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}

/* Once the rest of its head is set. */
static inline void kl_block_own(struct kl_block *block)
{
    atomic_store_explicit(&block->used, 0, memory_order_relaxed);
    atomic_store_explicit(&block->open_mark, 0, memory_order_relaxed);
    atomic_store_explicit(&block->state, KL_BLOCK_OWNED, memory_order_release);
}

/* Shows the record at `offset` as a call in progress. */
static inline void kl_block_open_call(struct kl_block *block, uint32_t offset)
{
    atomic_store_explicit(&block->open_mark, offset + 1, memory_order_release);
}

static inline void kl_block_publish(struct kl_block *block, uint32_t used)
{
    atomic_store_explicit(&block->used, used, memory_order_release);
}

static inline void kl_block_seal(struct kl_block *block)
{
    atomic_store_explicit(&block->state, KL_BLOCK_SEALED, memory_order_release);
}

/* Read before its length, so the length of a block seen as sealed is final. */
static inline uint32_t kl_block_state(const struct kl_block *block)
{
    return atomic_load_explicit(&block->state, memory_order_acquire);
}

static inline uint32_t kl_block_open_mark(const struct kl_block *block)
{
    return atomic_load_explicit(&block->open_mark, memory_order_acquire);
}

static inline uint32_t kl_block_used(const struct kl_block *block)
{
    return atomic_load_explicit(&block->used, memory_order_acquire);
}

/* Whether what has been read from the block was all from that use of it. */
static inline bool kl_block_still_has_serial(const struct kl_block *block, uint64_t serial)
{
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&block->serial, memory_order_relaxed) == serial;
}

static inline void kl_block_free(struct kl_block *block, _Atomic(uint64_t) *taken, uint32_t bit)
{
    atomic_store_explicit(&block->state, KL_BLOCK_FREE, memory_order_relaxed);
    atomic_fetch_and_explicit(taken, ~(1ULL << bit), memory_order_release);
}

#endif
