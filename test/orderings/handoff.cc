// Runs libkernalin/ring/handoff.h under Relacy, which lets each load return any value that C11
// allows, and reports plain accesses that race. The threads do as staging.c, compressor.c and
// calls.c do.
//
// Given a line of that header, it takes the orders there for relaxed.
#include <relacy/relacy.hpp>

static int weakened_line;

#undef memory_order_relaxed
#undef memory_order_acquire
#undef memory_order_release
#define KL_FORMAT_FILE_H // its block is replaced by the one below
#define _Atomic(type) rl::atomic<type>
#define memory_order_relaxed rl::mo_relaxed
#define memory_order_acquire (__LINE__ == weakened_line ? rl::mo_relaxed : rl::mo_acquire)
#define memory_order_release (__LINE__ == weakened_line ? rl::mo_relaxed : rl::mo_release)
#define atomic_load_explicit(place, order) (*(place))($).load(order)
#define atomic_store_explicit(place, value, order) (*(place))($).store(value, order)
#define atomic_fetch_and_explicit(place, value, order) (*(place))($).fetch_and(value, order)
#define atomic_compare_exchange_weak_explicit(place, seen, value, success, failure) \
    (*(place))($).compare_exchange_weak(*(seen), value, success, failure)
#define atomic_thread_fence(order) \
    ((order) == rl::mo_relaxed ? void() : rl::atomic_thread_fence(order, $))

enum {
    KL_BLOCK_FREE,
    KL_BLOCK_OWNED,
    KL_BLOCK_SEALED,
};

enum {
    RECORDS = 2,
    USES = 2,
};

// Each record holds the serial number of the use that wrote it. It is there twice: as plain data
// for the compressor, which must never race, and as words that the sampler reads whenever it likes.
struct kl_block {
    rl::atomic<uint32_t> state, used, open_mark;
    rl::atomic<uint64_t> serial;
    rl::var<uint64_t> thread, record[RECORDS];
    rl::atomic<uint64_t> sampled_record[RECORDS];
};

#include "libkernalin/ring/handoff.h"

struct handoff : rl::test_suite<handoff, USES + 2> {
    kl_block block;
    rl::atomic<uint64_t> taken, last_serial;
    rl::atomic<uint64_t> noted_serial; // as in a writer's entry

    void before()
    {
        block.state($) = KL_BLOCK_FREE;
        block.used($) = block.open_mark($) = 0;
        block.serial($) = taken($) = last_serial($) = noted_serial($) = 0;
        for (auto &word : block.sampled_record)
            word($) = 0;
    }

    void write()
    {
        for (uint64_t seen = 0; !kl_block_claim(&taken, &seen, 0); seen = 0)
            rl::yield(1, $);
        uint64_t serial = last_serial($).fetch_add(1, rl::mo_relaxed) + 1;
        kl_block_renumber(&block, serial);
        block.sampled_record[0]($).store(0, rl::mo_relaxed);
        block.thread($) = serial;
        kl_block_own(&block);
        noted_serial($).store(serial, rl::mo_release);
        for (uint32_t at = 0; at < RECORDS; at++) {
            block.sampled_record[at]($).store(serial, rl::mo_relaxed);
            if (at == 0) // the other is no call, and is only committed
                kl_block_open_call(&block, at);
            block.record[at]($) = serial;
            kl_block_publish(&block, at + 1);
        }
        kl_block_seal(&block);
    }

    // Every record is read once, in order, and as its owner wrote it.
    void compress()
    {
        uint32_t flushed = 0;
        for (uint64_t serial = 1; serial <= USES; rl::yield(1, $)) {
            uint32_t state = kl_block_state(&block);
            if (state == KL_BLOCK_FREE)
                continue;
            uint32_t used = kl_block_used(&block);
            RL_ASSERT(block.thread($) == serial && used >= flushed);
            for (; flushed < used; flushed++)
                RL_ASSERT(block.record[flushed]($) == serial);
            if (state != KL_BLOCK_SEALED)
                continue;
            RL_ASSERT(flushed == RECORDS);
            kl_block_free(&block, &taken, 0);
            flushed = 0;
            serial++;
        }
    }

    // A reading that passes the check has nothing of another use, and no record that is not there
    // yet.
    void sample()
    {
        for (unsigned poll = 0; poll < 3; poll++) {
            uint64_t serial = noted_serial($).load(rl::mo_acquire);
            uint32_t open_mark = kl_block_open_mark(&block);
            uint32_t used = kl_block_used(&block);
            bool is_right = true;
            for (uint32_t at = 0; at < used + (open_mark == used + 1); at++)
                is_right &= block.sampled_record[at]($).load(rl::mo_relaxed) == serial;
            RL_ASSERT(!serial || !kl_block_still_has_serial(&block, serial) || is_right);
        }
    }

    void thread(unsigned index)
    {
        index < USES ? write() : index == USES ? compress() : sample();
    }
};

int main(int count, char **arguments)
{
    weakened_line = count > 1 ? atoi(arguments[1]) : 0;
    rl::test_params parameters;
    parameters.iteration_count = 100000;
    return rl::simulate<handoff>(parameters) ? 0 : 1;
}
