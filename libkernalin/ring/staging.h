/* Where events wait for the compressor: 4 KiB blocks, each filled by one thread.
 *
 * A host thread reserves a record, fills it and commits it, with kl_self.busy set. Nothing here
 * locks or waits. When blocks run short, launches are dropped first, then memory events, and names
 * last. */
#ifndef KL_RING_STAGING_H
#define KL_RING_STAGING_H

#include <limits.h>
#include <string.h>

#include "libkernalin/format/file.h"
#include "libkernalin/format/record.h"
#include "libkernalin/format/seal.h"
#include "libkernalin/ring/handoff.h"
#include "libkernalin/thread.h"

enum {
    KL_LINE_BYTES = 64,
    KL_PREFETCH_BYTES = 4 * KL_LINE_BYTES,
};

/* The commonest records are written as whole words. Writing one member by member and reading it
 * back for its parity would stall the CPU for as long as all the rest takes. */
#define KL_WORD_OF(member) (offsetof(struct kl_record, member) / sizeof(uint64_t))
#define KL_IN_WORD(member, value) \
    ((uint64_t)(value) << offsetof(struct kl_record, member) % sizeof(uint64_t) * CHAR_BIT)

bool kl_staging_open(void);

/* Gives the thread room for a call's `bytes`, if it can. */
bool kl_staging_make_room(uint32_t bytes);

/* The same for any record, but a failure counts as a loss. */
bool kl_staging_refill(enum kl_loss loss_cause, uint32_t bytes);

/* `loss_cause` is the counter that a dropped record would be added to. */
static inline bool kl_stage_has_room(enum kl_loss loss_cause, unsigned field_count)
{
    uint32_t limit = loss_cause == KL_LOSS_CALLS ? kl_self.call_limit : kl_self.memory_limit;
    return __builtin_expect(kl_self.used + kl_record_bytes(field_count) <= limit, 1);
}

static inline struct kl_record *kl_stage_next(void)
{
    return (struct kl_record *)(kl_self.block->data + kl_self.used);
}

/* Room for a record of `field_count` fields, or NULL. */
static inline struct kl_record *kl_stage_reserve(enum kl_loss loss_cause, unsigned field_count)
{
    if (!kl_stage_has_room(loss_cause, field_count) &&
        !kl_staging_refill(loss_cause, (uint32_t)kl_record_bytes(field_count)))
        return NULL;
    return kl_stage_next();
}

/* Shows the reserved record to readers as a call in progress. */
static inline void kl_stage_open(void)
{
    kl_block_open_call(kl_self.block, kl_self.used);
}

/* Nudges the time forward if need be: the merge relies on ticks rising within a thread. */
static inline uint64_t kl_stage_ticks(uint64_t ticks)
{
    return kl_self.last_ticks = ticks > kl_self.last_ticks ? ticks : kl_self.last_ticks + 1;
}

/* `parity` is that of the record alone. */
static inline void kl_stage_publish(const struct kl_record *record, size_t bytes, uint64_t parity)
{
    kl_self.used += (uint32_t)bytes;
    kl_self.parity ^= parity;
    atomic_store_explicit(&kl_self.block->sealed_contents,
                          kl_seal_contents(kl_self.used, kl_self.parity), memory_order_release);
    kl_block_publish(kl_self.block, kl_self.used);
    /* The compressor last read these cache lines on another core, and the host's next locked
     * instruction would wait for them. A record is up to two cache lines long. */
    __builtin_prefetch((const char *)record + KL_PREFETCH_BYTES, 1);
    __builtin_prefetch((const char *)record + KL_PREFETCH_BYTES + KL_LINE_BYTES, 1);
}

static inline void kl_stage_commit(struct kl_record *record, uint64_t ticks)
{
    size_t bytes = kl_record_bytes(record->field_count);
    record->ticks = kl_stage_ticks(ticks);
    kl_stage_publish(record, bytes, kl_add_parity(0, record, bytes));
}

/* Stages a copy of a finished record. */
static inline bool kl_stage(enum kl_loss loss_cause, const struct kl_record *record)
{
    struct kl_record *staged = kl_stage_reserve(loss_cause, record->field_count);
    if (!staged)
        return false;
    memcpy(staged, record, kl_record_bytes(record->field_count));
    kl_stage_commit(staged, record->ticks);
    return true;
}

/* Keeps a dictionary entry safe from a kill until the compressor writes it. Under the dictionary's
 * lock. */
void kl_stage_name(const void *entry, uint32_t bytes);

/* Whether blocks are so short that a call may go unrecorded. Any thread. */
bool kl_staging_drops_calls(void);

/* For the compressor. */
uint32_t kl_staging_sealed_blocks(void);
uint32_t kl_staging_free_blocks(void);
uint32_t kl_staging_touched_blocks(void);
void kl_staging_release(struct kl_block *block);

#endif
