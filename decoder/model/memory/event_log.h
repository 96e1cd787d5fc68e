/* One device's allocator events since its state was last fully known, kept for an export. The state
 * that they end in is the device's KL_AT_CHOICE moment. */
#ifndef KL_MODEL_MEMORY_EVENT_LOG_H
#define KL_MODEL_MEMORY_EVENT_LOG_H

#include "decoder/base/spool.h"

struct kl_event_log_entry {
    uint64_t op;
    uint64_t ns;
    uint64_t address; /* the device's free bytes, at a failure */
    uint64_t bytes;
    uint64_t stream;
    uint64_t pool;
    uint64_t stack; /* a free has the stack of its block */
};

/* A zeroed one is empty. */
struct kl_event_log {
    struct kl_spool spool;
    uint64_t count;
};

static inline void kl_log_event(struct kl_event_log *event_log, struct kl_event_log_entry entry)
{
    const uint64_t numbers[] = {entry.op,     entry.ns,   entry.address, entry.bytes,
                                entry.stream, entry.pool, entry.stack};
    for (size_t index = 0; index < KL_COUNT(numbers); index++)
        kl_spool_put(&event_log->spool, numbers[index]);
    event_log->count++;
}

static inline struct kl_event_log_entry kl_next_entry(struct kl_spool_cursor *cursor)
{
    uint64_t numbers[sizeof(struct kl_event_log_entry) / sizeof(uint64_t)];
    for (size_t index = 0; index < KL_COUNT(numbers); index++)
        numbers[index] = kl_spool_get(cursor);
    return (struct kl_event_log_entry){numbers[0], numbers[1], numbers[2], numbers[3],
                                       numbers[4], numbers[5], numbers[6]};
}

#endif
