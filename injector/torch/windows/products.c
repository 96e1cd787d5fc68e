#include "injector/torch/windows/products.h"

#include "injector/torch/allocator.h"
#include "injector/torch/interpose.h"
#include "injector/torch/windows/python_calls.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/format/tensors.h"
#include "libkernalin/ring/file.h"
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
    MOST_BYTES = 512 << 10, /* of the dictionary, which each keyframe repeats */
    RING_PART = 128,
    SLOT_BITS = 14,
    ELEMENT_UNIT_BITS = 16,
};

/* Under the dictionary's lock. */
static struct {
    uint32_t generation;
    size_t used_bytes;
    struct kl_map largest; /* by stack and module: the most elements so far, in units, plus one */
} noted;

static size_t room_bytes(void)
{
    size_t of_ring = kl_file.ring_bytes / RING_PART;
    return of_ring < MOST_BYTES ? of_ring : MOST_BYTES;
}

static bool take_room(size_t bytes, size_t limit_bytes)
{
    if (noted.generation != kl_session_generation) {
        if (!kl_map_open_cache(&noted.largest, SLOT_BITS))
            return false;
        noted.generation = kl_session_generation;
        noted.used_bytes = 0;
    }
    bool fits = noted.used_bytes + bytes <= limit_bytes && kl_dictionary_has_spare_room();
    noted.used_bytes += fits ? bytes : 0;
    return fits;
}

bool kl_products_take_room(size_t bytes)
{
    kl_dictionary_lock();
    bool fits = take_room(bytes, room_bytes());
    kl_dictionary_unlock();
    return fits;
}

/* Shapes that change with each batch would use up the room. So its second half is kept for what is
 * the first or the largest of its stack. */
static void add_product(const struct kl_stack_product *made, uint64_t elements)
{
    uint16_t bytes = (uint16_t)kl_product_bytes(made->rank);
    uint64_t key = kl_hash_mix((uint64_t)made->stack << 32 | made->module, made->product);
    uint64_t units = (elements >> ELEMENT_UNIT_BITS) + 1;
    uint32_t largest = 0;
    kl_dictionary_lock();
    if (take_room(0, SIZE_MAX) && !kl_map_get(&noted.largest, key, &largest))
        largest = 0;
    if (take_room(kl_name_bytes(bytes), room_bytes() / (units > largest ? 1 : 2))) {
        kl_intern(KL_NAME_PRODUCT, made, bytes);
        if (units > largest)
            kl_map_put(&noted.largest, key, units < UINT32_MAX ? (uint32_t)units : UINT32_MAX);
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

#define INTERPOSE_EMPTY(function, symbol, attribute)                                      \
    KL_INTERPOSE(LIBRARY, symbol, attribute void *, function,                             \
                 (void *result, const uint64_t *sizes, size_t rank, void *allocator,      \
                  uint64_t keys, uint64_t type, uint64_t format))                         \
    {                                                                                     \
        before_tensor(sizes, rank, allocator, (uint8_t)type);                             \
        return KL_ORIGINAL(function)(result, sizes, rank, allocator, keys, type, format); \
    }

INTERPOSE_EMPTY(make_empty, EMPTY "St8optionalINS1_12MemoryFormatEE", KL_HOT_CODE)
INTERPOSE_EMPTY(make_empty_old_optional, EMPTY "NS1_8optionalINS1_12MemoryFormatEEE", )

KL_INTERPOSE(LIBRARY,
             "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
             "14DispatchKeySetENS1_10ScalarTypeE",
             KL_HOT_CODE void *, make_strided,
             (void *result, const uint64_t *sizes, size_t rank, const void *strides,
              size_t stride_count, void *allocator, uint64_t keys, uint64_t type))
{
    before_tensor(sizes, rank, allocator, (uint8_t)type);
    return KL_ORIGINAL(make_strided)(result, sizes, rank, strides, stride_count, allocator, keys,
                                     type);
}
