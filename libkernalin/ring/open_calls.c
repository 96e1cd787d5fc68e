#include "libkernalin/ring/open_calls.h"

#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"

/* The offset of the block's call in progress, plus one; 0 if it has none. */
static uint32_t open_mark_of(const struct kl_block *block)
{
    if (kl_block_state(block) != KL_BLOCK_OWNED)
        return 0;
    uint32_t mark = kl_block_open_mark(block);
    return mark == kl_block_used(block) + 1 ? mark : 0;
}

bool kl_has_open_call(void)
{
    for (uint32_t index = 0; index < kl_staging_touched_blocks(); index++) {
        if (open_mark_of(&kl_file.blocks[index]))
            return true;
    }
    return false;
}

/* The call may return meanwhile. The caller checks for that, and then drops the copy. */
static __attribute__((no_sanitize("thread"), noinline)) void
copy_words(struct kl_record *copy, const struct kl_block *block, uint32_t offset)
{
    const volatile uint64_t *from = (const volatile uint64_t *)(block->data + offset);
    uint64_t words[KL_RECORD_HEAD_BYTES / sizeof *from + KL_OPEN_CALL_FIELDS] = {0};
    for (size_t word = 0;
         word < sizeof words / sizeof *words && offset + word * sizeof *from < KL_BLOCK_DATA_BYTES;
         word++)
        words[word] = from[word];
    memcpy(copy, words, sizeof words);
    atomic_thread_fence(memory_order_acquire);
}

void kl_open_calls_copy(uint64_t cutoff_ticks)
{
    struct kl_open_calls calls = {0};
    unsigned count = 0;
    for (uint32_t index = 0; index < kl_staging_touched_blocks() && count < KL_MAX_OPEN_CALLS;
         index++) {
        const struct kl_block *block = &kl_file.blocks[index];
        uint32_t mark = open_mark_of(block);
        struct kl_record copy = {0};
        if (!mark)
            continue;
        copy_words(&copy, block, mark - 1);
        if (open_mark_of(block) != mark || copy.ticks > cutoff_ticks ||
            copy.field_count > KL_OPEN_CALL_FIELDS)
            continue;
        calls.call[count].thread = block->thread;
        memcpy(calls.call[count++].record, &copy, kl_record_bytes(copy.field_count));
    }
    calls.checksum = KL_CHECKSUM(&calls);
    kl_file.status->open_calls = calls;
}
