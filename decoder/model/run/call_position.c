#include "decoder/model/run/call_position.h"

#include "libkernalin/format/hash.h"

enum {
    MAX_POSITIONS = 1 << 16,
    MAX_DISTANCE = 16, /* or a loop with no kernel in it would never be in one position twice */
};

static uint64_t key_of(const struct kl_host_thread *thread, const struct kl_record *call)
{
    uint64_t what = call->kind == KL_GRAPH ? call->field[KL_GRAPH_EXECUTABLE] : 0;
    uint64_t where = (uint64_t)thread->last_kernel << 32 | thread->calls_since_kernel << 16;
    return kl_hash_mix(kl_hash_mix(0, where | (unsigned)call->kind << 8 | call->op), what);
}

static void learn(struct kl_table *positions, uint64_t key, uint32_t stack)
{
    struct kl_position *position = kl_table_find(positions, key);
    if (position && position->stack != stack)
        position->stack = 0;
    else if (!position && positions->count < MAX_POSITIONS)
        ((struct kl_position *)kl_table_get(positions, key))->stack = stack;
}

uint32_t kl_stack_by_position(struct kl_threads *threads, struct kl_host_thread *thread,
                              const struct kl_record *call, uint32_t stack)
{
    if (call->kind == KL_LAUNCH) {
        thread->last_kernel = (uint32_t)call->field[KL_LAUNCH_KERNEL];
        thread->calls_since_kernel = 0;
    }
    if (call->kind == KL_LAUNCH || call->kind > KL_SYNC)
        return stack;
    thread->calls_since_kernel += thread->calls_since_kernel < MAX_DISTANCE;
    if (kl_is_native(threads->names, stack))
        learn(&threads->positions, key_of(thread, call), stack);
    if (stack || !threads->positions.count)
        return stack;
    const struct kl_position *position = kl_table_find(&threads->positions, key_of(thread, call));
    return position ? position->stack : 0;
}
