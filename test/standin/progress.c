/* The stand-in driver's stream writes, and its kernels that fault or never end. A write lands at
 * once, unless such a kernel came first or a kernel is waiting for the host. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/standin/cuda.h"

#define FAULTING_NAME "faults" /* with STANDIN_ERROR, or an illegal address */
#define ENDLESS_NAME "never_ends"
#define HOLDING_NAME "holds_queue" /* until the next sync, so that the host gets far ahead */

enum {
    MAX_HELD = 8192,
    ILLEGAL_ADDRESS = 700,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    _Atomic uint32_t *address;
    uint32_t value;
} held[MAX_HELD];
static size_t held_count;
static bool is_holding;
static _Atomic bool has_faulted;
static _Atomic bool is_stuck;
static _Atomic(void *) stuck_stream;
static _Atomic int sticky_error; /* once the host has seen it */
static _Atomic(void *) pinned;
static _Atomic long write_count;

long standin_write_count(void)
{
    return write_count;
}

int standin_start_kernel(const char *name, void *stream)
{
    if (sticky_error || has_faulted || !name)
        return sticky_error;
    if (strstr(name, FAULTING_NAME))
        has_faulted = true;
    if (has_faulted && standin_setting("CUDA_LAUNCH_BLOCKING", 0))
        return standin_query_error();
    if (strstr(name, ENDLESS_NAME) && !is_stuck) {
        stuck_stream = stream;
        is_stuck = true;
    }
    if (strstr(name, HOLDING_NAME)) {
        pthread_mutex_lock(&lock);
        is_holding = true;
        pthread_mutex_unlock(&lock);
    }
    return 0;
}

int standin_query_error(void)
{
    pthread_mutex_lock(&lock);
    for (size_t index = 0; index < held_count; index++)
        *held[index].address = held[index].value;
    held_count = 0;
    is_holding = false;
    pthread_mutex_unlock(&lock);
    if (has_faulted)
        sticky_error = (int)standin_setting("STANDIN_ERROR", ILLEGAL_ADDRESS);
    return sticky_error;
}

int standin_await_kernels(void)
{
    int error = standin_query_error();
    while (is_stuck)
        pause();
    return error;
}

void standin_forget_progress(void)
{
    has_faulted = false;
    sticky_error = 0;
    pinned = NULL;
}

int cuStreamQuery(void *stream)
{
    int error = standin_query_error();
    return error || !is_stuck ? error : KL_CU_NOT_READY;
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags)
{
    memcpy((uint64_t *)standin_last_arguments(), (uint64_t[]){(uintptr_t)start, bytes, flags},
           3 * sizeof(uint64_t));
    if (flags == KL_CU_PIN_DEVICE_MAP)
        pinned = start;
    return 0;
}

int cuMemHostGetDevicePointer_v2(void **address, void *start, unsigned flags)
{
    *address = start;
    return start == pinned ? 0 : CUDA_ERROR_INVALID_VALUE;
}

int cuStreamWriteValue32_v2(void *stream, _Atomic uint32_t *address, uint32_t value, unsigned flags)
{
    int is_capturing = 0;
    standin_stream_is_capturing(stream, &is_capturing);
    if (is_capturing || !pinned) {
        fputs("stand-in: a write was captured, or went to memory that is not pinned\n", stderr);
        abort();
    }
    write_count++;
    standin_spend(1000 * (uint64_t)standin_setting("STANDIN_FULL_QUEUE_US", 0));
    if (has_faulted || (is_stuck && stream == stuck_stream))
        return sticky_error;
    pthread_mutex_lock(&lock);
    if (is_holding && held_count < MAX_HELD) {
        held[held_count].address = address;
        held[held_count++].value = value;
    } else {
        *address = value;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}
