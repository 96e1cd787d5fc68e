#include "libkernalin/ring/staging.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libkernalin/ring/fault_guard.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/writers.h"

enum {
    WORD_BITS = 64,
    CALL_RESERVE_SHARE = 4,    /* the last quarter of the blocks is not for launches */
    MEMORY_RESERVE_SHARE = 32, /* and the last 32nd is for names alone */
};

static struct {
    _Atomic uint64_t taken[KL_MAX_STAGING_BLOCKS / WORD_BITS];
    _Atomic uint32_t free_count;
    _Atomic uint32_t sealed_count;
    _Atomic uint32_t touched_count;
    _Atomic uint64_t serial;
    struct kl_block *names;
    uint64_t names_parity;
} pool;

static pthread_key_t exit_key;
static bool has_exit_key;

static void seal(struct kl_block *block)
{
    atomic_fetch_add_explicit(&pool.sealed_count, 1, memory_order_relaxed);
    kl_block_seal(block);
}

static void drop_own_block(void)
{
    struct kl_block *block = kl_self.block;
    kl_self.block = NULL;
    kl_self.used = 0;
    kl_self.call_limit = 0;
    kl_self.memory_limit = 0;
    if (!block)
        return;
    /* A thread that was cancelled inside a call is no longer in it. */
    atomic_store_explicit(&block->open_mark, 0, memory_order_relaxed);
    seal(block);
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    kl_fault_guard_enter();
    kl_self.walk = NULL; /* it goes with the writer */
    kl_writer_leave();
    drop_own_block();
}

bool kl_staging_open(void)
{
    memset(&pool, 0, sizeof pool);
    atomic_store(&pool.free_count, kl_file.block_count);
    if (!has_exit_key)
        has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
    return has_exit_key && kl_writers_open();
}

static void raise_to(_Atomic uint32_t *count, uint32_t least)
{
    uint32_t seen = atomic_load_explicit(count, memory_order_relaxed);
    while (seen < least && !atomic_compare_exchange_weak(count, &seen, least))
        continue;
}

/* The lowest free block, so that a job with few events keeps few pages resident. The caller has
 * taken one off free_count, so a free block exists. */
static uint32_t claim_index(void)
{
    for (uint32_t word = 0;; word = (word + 1) % (KL_MAX_STAGING_BLOCKS / WORD_BITS)) {
        uint64_t taken = atomic_load_explicit(&pool.taken[word], memory_order_relaxed);
        while (~taken) {
            uint32_t bit = (uint32_t)__builtin_ctzll(~taken);
            if (word * WORD_BITS + bit >= kl_file.block_count)
                break;
            if (kl_block_claim(&pool.taken[word], &taken, bit))
                return word * WORD_BITS + bit;
        }
    }
}

static struct kl_block *acquire(uint32_t thread, uint32_t reserve)
{
    uint32_t free_count = atomic_load_explicit(&pool.free_count, memory_order_relaxed);
    do {
        if (free_count <= reserve)
            return NULL;
    } while (!atomic_compare_exchange_weak(&pool.free_count, &free_count, free_count - 1));

    uint32_t index = claim_index();
    struct kl_block *block = &kl_file.blocks[index];
    for (size_t ahead = 0; ahead < KL_PREFETCH_BYTES; ahead += KL_LINE_BYTES)
        __builtin_prefetch(block->data + ahead, 1);
    kl_block_renumber(block, atomic_fetch_add_explicit(&pool.serial, 1, memory_order_relaxed) + 1);
    memset(block->data, 0, sizeof(uint64_t)); /* so that an empty block has no first record */
    block->thread = thread;
    block->cpu = (uint32_t)(sched_getcpu() + 1);
    atomic_store_explicit(&block->sealed_contents, kl_seal_contents(0, kl_first_parity(block)),
                          memory_order_release);
    atomic_store_explicit(&block->sealed_flush, kl_seal_flush(0, 0, 0), memory_order_release);
    atomic_store_explicit(&block->flushed_before, 0, memory_order_relaxed);
    atomic_store_explicit(&block->flushed_after, 0, memory_order_relaxed);
    raise_to(&pool.touched_count, index + 1);
    if (kl_file.mapped)
        raise_to(&kl_file.header->staging_blocks, index + 1);
    kl_block_own(block);
    return block;
}

static bool take_new_block(uint32_t reserve)
{
    if (!kl_self.id)
        kl_self.id = (uint32_t)syscall(SYS_gettid);
    /* Set anew each time: a thread's other destructors may still record after ours has run. */
    if (!kl_self.block) {
        int saved_errno = errno;
        pthread_setspecific(exit_key, &kl_self);
        errno = saved_errno;
    }
    drop_own_block();
    kl_self.block = acquire(kl_self.id, reserve);
    kl_self.parity = kl_self.block ? kl_first_parity(kl_self.block) : 0;
    kl_self.memory_limit = kl_self.block ? KL_BLOCK_DATA_BYTES : 0;
    if (kl_self.block)
        kl_writer_note_block();
    return kl_self.block != NULL;
}

static bool make_room(uint32_t bytes, uint32_t reserve_share)
{
    uint32_t reserve = kl_file.block_count / reserve_share;
    return kl_staging_free_blocks() > reserve &&
           (kl_self.used + bytes <= kl_self.memory_limit || take_new_block(reserve));
}

__attribute__((noinline)) bool kl_staging_make_room(uint32_t bytes)
{
    kl_fault_guard_enter();
    kl_self.memory_limit = kl_self.block ? KL_BLOCK_DATA_BYTES : 0; /* the guard may clear it */
    if (!make_room(bytes, CALL_RESERVE_SHARE))
        return false;
    kl_self.call_limit = kl_self.memory_limit;
    return true;
}

bool kl_staging_refill(enum kl_loss loss_cause, uint32_t bytes)
{
    if (kl_staging_make_room(bytes) ||
        (loss_cause != KL_LOSS_CALLS && make_room(bytes, MEMORY_RESERVE_SHARE)))
        return true;
    kl_file_count_loss(loss_cause);
    return false;
}

void kl_stage_name(const void *entry, uint32_t bytes)
{
    if (pool.names && atomic_load(&pool.names->used) + bytes > KL_BLOCK_DATA_BYTES) {
        seal(pool.names);
        pool.names = NULL;
    }
    if (!pool.names)
        pool.names = acquire(KL_NAMES_THREAD, 0);
    if (!pool.names)
        return;
    uint32_t used = atomic_load(&pool.names->used);
    memcpy(pool.names->data + used, entry, bytes);
    pool.names_parity =
        kl_add_parity(used ? pool.names_parity : kl_first_parity(pool.names), entry, bytes);
    atomic_store_explicit(&pool.names->sealed_contents,
                          kl_seal_contents(used + bytes, pool.names_parity), memory_order_release);
    kl_block_publish(pool.names, used + bytes);
}

uint32_t kl_staging_sealed_blocks(void)
{
    return atomic_load_explicit(&pool.sealed_count, memory_order_relaxed);
}

uint32_t kl_staging_free_blocks(void)
{
    return atomic_load_explicit(&pool.free_count, memory_order_relaxed);
}

bool kl_staging_drops_calls(void)
{
    return kl_staging_free_blocks() <= kl_file.block_count / CALL_RESERVE_SHARE;
}

uint32_t kl_staging_touched_blocks(void)
{
    return atomic_load(&pool.touched_count);
}

void kl_staging_release(struct kl_block *block)
{
    size_t index = (size_t)(block - kl_file.blocks);
    atomic_fetch_sub_explicit(&pool.sealed_count, 1, memory_order_relaxed);
    kl_block_free(block, &pool.taken[index / WORD_BITS], index % WORD_BITS);
    atomic_fetch_add(&pool.free_count, 1);
}
