/* The stand-in driver's interface: the real one's names and signatures, in plain types. Hosts that
 * use it build and run on a machine with no CUDA at all. */
#ifndef STANDIN_CUDA_H
#define STANDIN_CUDA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "injector/cuda/abi.h"

enum {
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_ILLEGAL_STATE = 401,
};

/* Waits on this stream never end. */
#define STANDIN_STUCK_STREAM ((void *)0xdead0)

int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuGetProcAddress(const char *api, void **function, int version, uint64_t flags);
int cuGetProcAddress_v2(const char *api, void **function, int version, uint64_t flags, int *status);

int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *name, int capacity, int device);
int cuDeviceGetUuid_v2(uint8_t *uuid, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
int cuCtxSetCurrent(void *context);
int cuCtxGetCurrent(void **context);
int cuCtxGetDevice(int *device);
int cuCtxSynchronize(void);
int cuStreamSynchronize(void *stream);

int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLibraryGetKernel(void **kernel, void *library, const char *name);
int cuModuleUnload(void *module);
int cuFuncGetName(const char **name, void *function);
int cuKernelGetName(const char **name, void *kernel);
int cuFuncGetAttribute(int *value, int attribute, void *function);
int cuKernelGetAttribute(int *value, int attribute, void *kernel, int device);

#define STANDIN_LAUNCH_PARAMETERS                                                                  \
    void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,           \
        unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, \
        void **extra
int cuLaunchKernel(STANDIN_LAUNCH_PARAMETERS);
int cuLaunchKernel_ptsz(STANDIN_LAUNCH_PARAMETERS);
int cuLaunchKernelEx(const struct kl_cu_launch_config *config, void *function, void **arguments,
                     void **extra);

int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuStreamIsCapturing(void *stream, int *status);
int cuStreamWaitEvent(void *stream, void *event, unsigned flags);
int cuGraphInstantiateWithFlags(void **executable, void *graph, uint64_t flags);
int cuGraphLaunch(void *executable, void *stream);

struct standin_ipc_handle {
    uint64_t word[8];
};

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height,
                       unsigned unit);
int cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags);
int cuMemAllocAsync(uint64_t *address, size_t bytes, void *stream);
int cuMemFree_v2(uint64_t address);
int cuMemFreeAsync(uint64_t address, void *stream);
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
int cuMemFreeHost(void *address);
int cuMemAddressReserve(uint64_t *address, size_t bytes, size_t alignment, uint64_t hint,
                        uint64_t flags);
int cuMemCreate(uint64_t *handle, size_t bytes,
                const struct kl_cu_allocation_properties *properties, uint64_t flags);
int cuMemRelease(uint64_t handle);
int cuMemMap(uint64_t address, size_t bytes, size_t offset, uint64_t handle, uint64_t flags);
int cuMemUnmap(uint64_t address, size_t bytes);
int cuIpcGetMemHandle(struct standin_ipc_handle *handle, uint64_t address);
int cuIpcOpenMemHandle_v2(uint64_t *address, struct standin_ipc_handle handle, unsigned flags);
int cuMemcpyAsync(uint64_t target, uint64_t source, size_t bytes, void *stream);
int cuMemsetD8Async(uint64_t target, unsigned char value, size_t count, void *stream);

/* The stand-in's own. */
struct standin_work {
    const char *name; /* NULL for a copy */
    uint64_t size;    /* blocks or bytes */
    uint64_t ns;
    uint64_t start_ns;
    bool is_in_graph;
    bool overlaps;
    bool blocks_host;
    bool to_host;
    bool is_pageable;
};

struct standin_watcher {
    void (*call)(const char *name);
    void (*work)(const struct standin_work *work);
};

extern _Atomic bool standin_nvml_is_starting;
extern _Atomic int standin_graph_launches; /* in progress */

void standin_watch(const struct standin_watcher *watcher);
void standin_begin_call(const char *name);
void standin_run(struct standin_work work);
void standin_end_context(void);
bool standin_is_capturing(void);
int standin_stream_is_capturing(void *stream, int *status);
void standin_spoil_capture(void);
uint64_t standin_now_ns(void);
uint64_t standin_busy_ns(void);
uint64_t standin_used_bytes(void);
uint64_t standin_neighbour_bytes(void);
uint64_t standin_total_bytes(void);
void standin_spend(uint64_t host_ns);
void standin_drain(void);

/* progress.c. Each gives the sticky error, if there is one. */
int standin_start_kernel(const char *name, void *stream);
int standin_query_error(void);
int standin_await_kernels(void);
void standin_forget_progress(void);
const uint64_t *standin_last_arguments(void); /* of this thread's last launch or generic call */
int standin_resolve(const char *api, void **function, int version, uint64_t flags);
long standin_setting(const char *variable, long fallback);

#endif
