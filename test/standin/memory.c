/* The stand-in driver's memory. Device addresses are only numbers, handed out lowest first so that
 * they are reused. STANDIN_MEMORY_MIB is the capacity, of which STANDIN_CONTEXT_MIB goes to the
 * context and STANDIN_NEIGHBOUR_MIB to another process. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "test/standin/cuda.h"

#define DEVICE_BASE 0x100000000000ULL
#define RESERVATION_BASE 0x180000000000ULL

enum {
    MAX_RANGES = 1 << 18,
    ALLOC_HOST_NS = 150000,
    PITCH = 512,
    MAX_PINNED = 256,
    /* Bytes a nanosecond. */
    PAGEABLE_SPEED = 5,
    PINNED_SPEED = 25,
    DEVICE_SPEED = 1000,
};

struct range {
    uint64_t address;
    uint64_t bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range ranges[MAX_RANGES]; /* in address order */
static size_t range_count;
static uint64_t used_bytes;
static struct range pinned[MAX_PINNED]; /* the latest */
static _Atomic size_t pinned_count;
static _Atomic uint64_t next_reservation = RESERVATION_BASE;

uint64_t standin_total_bytes(void)
{
    static uint64_t bytes;
    if (!bytes)
        bytes = (uint64_t)standin_setting("STANDIN_MEMORY_MIB", 16384) << 20;
    return bytes;
}

uint64_t standin_neighbour_bytes(void)
{
    return (uint64_t)standin_setting("STANDIN_NEIGHBOUR_MIB", 0) << 20;
}

static uint64_t unasked_bytes(void)
{
    return ((uint64_t)standin_setting("STANDIN_CONTEXT_MIB", 0) << 20) + standin_neighbour_bytes();
}

uint64_t standin_used_bytes(void)
{
    pthread_mutex_lock(&lock);
    uint64_t bytes = used_bytes;
    pthread_mutex_unlock(&lock);
    return bytes + unasked_bytes();
}

int cuPointerGetAttribute(unsigned *type, int attribute, uint64_t address)
{
    *type = 2;
    return address - DEVICE_BASE < standin_total_bytes() ? 0 : CUDA_ERROR_INVALID_VALUE;
}

static int take(uint64_t *address, size_t bytes)
{
    if (!address || !bytes)
        return CUDA_ERROR_INVALID_VALUE;
    bytes = (bytes + PITCH - 1) / PITCH * PITCH;
    pthread_mutex_lock(&lock);
    int result = CUDA_ERROR_OUT_OF_MEMORY;
    if (unasked_bytes() + used_bytes + bytes <= standin_total_bytes() && range_count < MAX_RANGES) {
        uint64_t at = DEVICE_BASE;
        size_t index = 0;
        for (; index < range_count && ranges[index].address - at < bytes; index++)
            at = ranges[index].address + ranges[index].bytes;
        memmove(&ranges[index + 1], &ranges[index], sizeof *ranges * (range_count++ - index));
        ranges[index] = (struct range){at, bytes};
        used_bytes += bytes;
        *address = at;
        result = 0;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static int give_back(uint64_t address)
{
    int result = address ? CUDA_ERROR_INVALID_VALUE : 0;
    pthread_mutex_lock(&lock);
    for (size_t index = 0; result && index < range_count; index++) {
        if (ranges[index].address == address) {
            used_bytes -= ranges[index].bytes;
            memmove(&ranges[index], &ranges[index + 1], sizeof *ranges * (--range_count - index));
            result = 0;
        }
    }
    pthread_mutex_unlock(&lock);
    return result;
}

int cuDevicePrimaryCtxReset_v2(int device)
{
    pthread_mutex_lock(&lock);
    range_count = 0;
    used_bytes = 0;
    pthread_mutex_unlock(&lock);
    standin_end_context();
    return 0;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    *total_bytes = standin_total_bytes();
    *free_bytes = *total_bytes - standin_used_bytes();
    return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes)
{
    standin_spend(ALLOC_HOST_NS);
    return take(address, bytes);
}

int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned unit)
{
    *pitch = (width + PITCH - 1) / PITCH * PITCH;
    return take(address, *pitch * height);
}

int cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags)
{
    return take(address, bytes);
}

int cuMemAllocAsync(uint64_t *address, size_t bytes, void *stream)
{
    return take(address, bytes);
}

/* As in the real driver, this first waits for the GPU. */
int cuMemFree_v2(uint64_t address)
{
    standin_drain();
    standin_spend(ALLOC_HOST_NS);
    return give_back(address);
}

int cuMemFreeAsync(uint64_t address, void *stream)
{
    return give_back(address);
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    *address = calloc(1, bytes);
    pinned[pinned_count++ % MAX_PINNED] = (struct range){(uintptr_t)*address, bytes};
    return *address ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

int cuMemFreeHost(void *address)
{
    free(address);
    return 0;
}

static bool is_on_device(uint64_t address)
{
    return address >= DEVICE_BASE && address < 2 * DEVICE_BASE;
}

static bool is_pinned(uint64_t address)
{
    for (size_t index = 0; index < MAX_PINNED; index++) {
        if (address - pinned[index].address < pinned[index].bytes)
            return true;
    }
    return false;
}

/* As in the real driver, a pageable copy blocks, unless it is a small upload. */
int cuMemcpyAsync(uint64_t target, uint64_t source, size_t bytes, void *stream)
{
    uint64_t words[] = {target, source, bytes, (uintptr_t)stream};
    memcpy((uint64_t *)standin_last_arguments(), words, sizeof words);
    struct standin_work work = {.size = bytes, .to_host = !is_on_device(target)};
    uint64_t host = work.to_host ? target : source;
    work.is_pageable = !is_on_device(host) && !is_pinned(host);
    work.blocks_host = work.is_pageable && (work.to_host || bytes > 65536);
    work.overlaps = stream && !work.is_pageable;
    unsigned speed = work.is_pageable ? PAGEABLE_SPEED : PINNED_SPEED;
    work.ns = 1000 + bytes / (is_on_device(host) ? DEVICE_SPEED : speed);
    standin_begin_call("cuMemcpyAsync");
    standin_run(work);
    return 0;
}

int cuMemAddressReserve(uint64_t *address, size_t bytes, size_t alignment, uint64_t hint,
                        uint64_t flags)
{
    *address = (next_reservation += bytes) - bytes;
    return 0;
}

int cuMemCreate(uint64_t *handle, size_t bytes,
                const struct kl_cu_allocation_properties *properties, uint64_t flags)
{
    return take(handle, bytes);
}

int cuMemRelease(uint64_t handle)
{
    return give_back(handle);
}

int cuIpcGetMemHandle(struct standin_ipc_handle *handle, uint64_t address)
{
    for (uint64_t index = 0; index < 8; index++)
        handle->word[index] = address + index;
    return 0;
}

/* Fails unless all of the handle, which travels on the stack, has arrived. */
int cuIpcOpenMemHandle_v2(uint64_t *address, struct standin_ipc_handle handle, unsigned flags)
{
    for (uint64_t index = 0; index < 8; index++) {
        if (handle.word[index] != handle.word[0] + index || flags != 1)
            return CUDA_ERROR_INVALID_VALUE;
    }
    *address = handle.word[0] + (1ULL << 40);
    return 0;
}
