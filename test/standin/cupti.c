/* A stand-in for libcupti that reports the stand-in driver's simulated work. As in the real one
 * there is one subscriber, and the latest buffer callbacks replace any earlier ones. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "libkernalin/format/record.h"
#include "libkernalin/sampling/cupti_abi.h"
#include "test/standin/profiler.h"

enum {
    RECORD_BYTES = 216,
    MAX_LIMIT_REACHED = 12,
    INVALID_PARAMETER = 1,
};

static const char *const names[] = {
    NULL, "cuCtxGetCurrent", "cuLaunchKernel", "cuGraphLaunch", "cuMemcpyAsync", "cuMemsetD8Async"};

enum {
    NAMES = sizeof names / sizeof *names
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(kl_cupti_callback *) subscriber;
static bool wants_modules;
static _Atomic bool wanted[NAMES];
static uint64_t enabled;
static kl_cupti_request *request;
static kl_cupti_complete *complete;
static uint64_t (*own_clock)(void);
static uint8_t *buffer;
static size_t capacity;
static size_t used;
static size_t dropped;
static _Atomic uint32_t last_correlation;
static __thread uint32_t correlation;

/* CUPTI's clock is the wall's. */
static uint64_t clock_offset_ns;

static __attribute__((constructor)) void set_clock(void)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    clock_offset_ns =
        (uint64_t)wall.tv_sec * 1000000000 + (uint64_t)wall.tv_nsec - standin_now_ns();
}

static void on_call(const char *name)
{
    kl_cupti_callback *callback = subscriber;
    correlation = atomic_fetch_add(&last_correlation, 3) + 3;
    for (uint32_t id = 1; callback && id < NAMES; id++) {
        if (wanted[id] && strcmp(names[id], name) == 0)
            callback(NULL, KL_CUPTI_DRIVER_DOMAIN, id,
                     &(struct kl_cupti_call){.correlation = correlation});
    }
}

static void hand_back(void)
{
    if (buffer)
        complete(NULL, 0, buffer, capacity, used);
    buffer = NULL;
    capacity = 0;
    used = 0;
}

static void fill(uint8_t *place, unsigned kind, const struct standin_work *work)
{
    uint64_t start = own_clock ? own_clock() : clock_offset_ns + work->start_ns;
    memset(place, 0, RECORD_BYTES);
    if (kind == KL_CUPTI_KERNEL)
        *(struct kl_cupti_kernel *)place =
            (struct kl_cupti_kernel){.kind = kind,
                                     .registers = 40,
                                     .start = start,
                                     .end = start + work->ns,
                                     .stream = 7,
                                     .grid = {(uint32_t)work->size, 1, 1},
                                     .block = {32, 1, 1},
                                     .correlation = correlation,
                                     .name = work->name};
    else
        *(struct kl_cupti_transfer *)place = (struct kl_cupti_transfer){
            .kind = kind,
            .direction = work->to_host ? KL_CUPTI_TO_HOST : KL_CUPTI_TO_DEVICE,
            .source_kind = work->is_pageable ? KL_CUPTI_PAGEABLE : 0,
            .bytes = work->size,
            .start = start,
            .end = start + work->ns,
            .stream = 7,
            .correlation = correlation};
}

static void on_work(const struct standin_work *work)
{
    unsigned kind = work->name ? KL_CUPTI_KERNEL : KL_CUPTI_COPY;
    size_t most_records = 0;
    if (work->name)
        standin_count_kernel(work);
    pthread_mutex_lock(&lock);
    if (enabled >> kind & 1 && used + RECORD_BYTES > capacity) {
        hand_back();
        request(&buffer, &capacity, &most_records);
        dropped += !buffer;
    }
    if (enabled >> kind & 1 && buffer) {
        fill(buffer + used, kind, work);
        used += RECORD_BYTES;
    }
    pthread_mutex_unlock(&lock);
}

static const struct standin_watcher watcher = {on_call, on_work};

int cuptiGetVersion(uint32_t *version)
{
    *version = (uint32_t)standin_setting("STANDIN_CUPTI_VERSION", 130000);
    return 0;
}

int cuptiGetTimestamp(uint64_t *ns)
{
    *ns = clock_offset_ns + standin_now_ns();
    return 0;
}

int cuptiSubscribe(void **handle, kl_cupti_callback *callback, void *user)
{
    kl_cupti_callback *none = NULL;
    standin_spend(1000 * (uint64_t)standin_setting("STANDIN_NVML_START_US", 0) / 2);
    if (standin_nvml_is_starting) {
        fputs("stand-in: the real driver would lose a lock here\n", stderr);
        abort();
    }
    if (standin_setting("STANDIN_CUPTI_TAKEN", 0) ||
        !atomic_compare_exchange_strong(&subscriber, &none, callback))
        return KL_CUPTI_HAS_SUBSCRIBER;
    *handle = &subscriber;
    return 0;
}

void standin_announce_module(const struct kl_cupti_module *module)
{
    kl_cupti_callback *callback = subscriber;
    if (callback && wants_modules)
        callback(NULL, KL_CUPTI_RESOURCE_DOMAIN, KL_CUPTI_MODULE_LOADED,
                 &(struct kl_cupti_resource){.module = module});
}

int cuptiUnsubscribe(void *handle)
{
    subscriber = NULL;
    for (unsigned id = 0; id < NAMES; id++)
        wanted[id] = false;
    return 0;
}

int cuptiGetCallbackName(int domain, uint32_t id, const char **name)
{
    *name = id < NAMES ? names[id] : NULL;
    return *name ? 0 : INVALID_PARAMETER;
}

int cuptiEnableCallback(uint32_t enable, void *handle, int domain, uint32_t id)
{
    if (domain == KL_CUPTI_DRIVER_DOMAIN && id < NAMES)
        wanted[id] = enable;
    if (domain == KL_CUPTI_RESOURCE_DOMAIN && id == KL_CUPTI_MODULE_LOADED)
        wants_modules = enable;
    return 0;
}

int cuptiActivityRegisterCallbacks(kl_cupti_request *new_request, kl_cupti_complete *new_complete)
{
    pthread_mutex_lock(&lock);
    request = new_request;
    complete = new_complete;
    pthread_mutex_unlock(&lock);
    standin_watch(&watcher);
    return 0;
}

/* torch.profiler's. Its rate is not known here, so runs are then stamped as they are submitted. */
int cuptiActivityRegisterTimestampCallback(uint64_t (*read_clock)(void))
{
    own_clock = read_clock;
    return 0;
}

static int set_kind(int kind, bool on)
{
    pthread_mutex_lock(&lock);
    enabled = on ? enabled | 1ULL << kind % 64 : enabled & ~(1ULL << kind % 64);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityEnable(int kind)
{
    return set_kind(kind, true);
}

int cuptiActivityDisable(int kind)
{
    if (standin_graph_launches) {
        fputs("stand-in: the real CUPTI would deadlock with a graph's launch here\n", stderr);
        abort();
    }
    return set_kind(kind, false);
}

int cuptiActivityFlushAll(uint32_t flags)
{
    pthread_mutex_lock(&lock);
    hand_back();
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityGetNextRecord(uint8_t *records, size_t valid_bytes, void **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + RECORD_BYTES : records;
    if (next + RECORD_BYTES > records + valid_bytes)
        return MAX_LIMIT_REACHED;
    *record = next;
    return 0;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count)
{
    pthread_mutex_lock(&lock);
    *count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiFinalize(void)
{
    fputs("stand-in: cuptiFinalize was called\n", stderr);
    abort();
}
