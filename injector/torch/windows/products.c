#include "injector/torch/windows/products.h"

#include "injector/torch/allocator.h"
#include "injector/torch/interpose.h"
#include "injector/torch/windows/generated_code.h"
#include "injector/torch/windows/operators.h"
#include "injector/torch/windows/python_calls.h"
#include "injector/torch/windows/room.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/format/tensors.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/window.h"

#define LIBRARY "libtorch_cpu.so"
#define EMPTY                                                                                  \
    "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_" \
    "10ScalarTypeE"

enum {
    /* A tensor this large is noted outside windows too. Its kernel hides the cost. */
    LARGE_ELEMENTS = 1 << 25,
    ELEMENT_UNIT_BITS = 16,
};

/* What is the first or the largest of its stack has priority. */
static void add_product(const struct kl_stack_product *made, uint64_t elements)
{
    uint16_t bytes = (uint16_t)kl_product_bytes(made->rank);
    uint64_t key = kl_hash_mix((uint64_t)made->stack << 32 | made->module, made->product);
    uint64_t units = (elements >> ELEMENT_UNIT_BITS) + 1;
    kl_dictionary_lock();
    bool is_largest = units > kl_room_tally(key);
    if (kl_take_room(KL_ROOM_FOR_TENSORS, kl_name_bytes(bytes), is_largest)) {
        kl_intern(KL_NAME_PRODUCT, made, bytes);
        if (is_largest)
            kl_set_room_tally(key, units < UINT32_MAX ? (uint32_t)units : UINT32_MAX);
    }
    kl_dictionary_unlock();
}

/* Outside a window a module may be another than the one that was listed at its address. */
static void note_product(struct kl_stack_product *made, uint64_t elements)
{
    if (kl_window_is_open()) {
        made->module = kl_running_module();
        kl_window_spend(1);
    }
    if (made->stack && !kl_dictionary_find(KL_NAME_PRODUCT, made, kl_product_bytes(made->rank)))
        add_product(made, elements);
}

__attribute__((cold, noinline)) void kl_note_node_made(uint32_t stack)
{
    int saved_errno = errno;
    uint64_t since_ticks = kl_ticks();
    note_product(&(struct kl_stack_product){.stack = stack, .product = KL_MADE_NODE}, 0);
    kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    errno = saved_errno;
}

static __attribute__((cold, noinline)) void note_tensor(const uint64_t *sizes, size_t rank,
                                                        uint8_t type, uint64_t elements)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING || rank > KL_MAX_RANK || !kl_python_is_readable() ||
        (kl_sheds(KL_SHED_STACKS) && elements < LARGE_ELEMENTS) || !kl_enter(&saved_errno))
        return;
    struct kl_stack_product made = {.stack = kl_site(), .type = type, .rank = (uint8_t)rank};
    uint64_t since_ticks = kl_ticks();
    for (size_t axis = 0; axis < rank; axis++)
        made.size[axis] = sizes[axis];
    note_product(&made, elements);
    if (kl_window_is_open()) {
        kl_note_operator_tensor(elements * kl_element_bytes(type));
        kl_note_generated_code(made.stack);
    }
    kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    kl_leave(saved_errno);
}

/* Before the allocation, so that one that fails has its shape too. */
static inline void before_tensor(const uint64_t *sizes, size_t rank, const void *allocator,
                                 uint8_t type)
{
    if (allocator != atomic_load_explicit(&kl_gpu_allocator, memory_order_relaxed))
        return;
    uint64_t elements = 1;
    for (size_t axis = 0; axis < rank; axis++)
        elements *= sizes[axis];
    if (kl_window_is_open() || __builtin_expect(elements >= LARGE_ELEMENTS, 0))
        note_tensor(sizes, rank, type, elements);
}

#define INTERPOSE_EMPTY(function, symbol, placement)                                     \
    KL_INTERPOSE_FOR_OBJECT(LIBRARY, symbol, placement, function, const uint64_t *sizes, \
                            size_t rank, void *allocator, uint64_t keys, uint64_t type,  \
                            uint64_t format)                                             \
    {                                                                                    \
        before_tensor(sizes, rank, allocator, (uint8_t)type);                            \
        return KL_CALL_ORIGINAL(function, sizes, rank, allocator, keys, type, format);   \
    }

INTERPOSE_EMPTY(make_empty, EMPTY "St8optionalINS1_12MemoryFormatEE", KL_HOT_CODE)
INTERPOSE_EMPTY(make_empty_old_optional, EMPTY "NS1_8optionalINS1_12MemoryFormatEEE", )

KL_INTERPOSE_FOR_OBJECT(
    LIBRARY,
    "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
    "14DispatchKeySetENS1_10ScalarTypeE",
    KL_HOT_CODE, make_strided, const uint64_t *sizes, size_t rank, const void *strides,
    size_t stride_count, void *allocator, uint64_t keys, uint64_t type)
{
    before_tensor(sizes, rank, allocator, (uint8_t)type);
    return KL_CALL_ORIGINAL(make_strided, sizes, rank, strides, stride_count, allocator, keys,
                            type);
}
