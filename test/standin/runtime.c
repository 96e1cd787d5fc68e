/* A stand-in for libcudart, enough for real PyTorch wheels to run on the stand-in driver. Like the
 * real one it links no driver, and reaches it through dlsym and cuGetProcAddress. stub_libraries.py
 * builds it against the headers of each wheel's CUDA, and makes every other function return 0. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    KERNEL_SLOTS = 1 << 18,
    OUT_OF_MEMORY = 2,
};

#define DEVICE_BASE 0x100000000000ULL
#define DEVICE_END 0x200000000000ULL

/* Every argument that matters is one integer word. */
typedef int (*entry_point)();

struct kernel {
    const void *stub;
    const char *name;
    void *function;
};

static struct kernel kernels[KERNEL_SLOTS];
static __thread int device;
static __thread int has_context;
static __thread struct {
    dim3 grid;
    dim3 block;
    size_t shared_bytes;
    void *stream;
} pending;
static uintptr_t last_handle = 0x5000;
/* An event holds the number of its latest recording. With STANDIN_EVENT_LAG=N the GPU is N of them
 * behind the host, until the host waits for it. */
static _Atomic long last_ticket;
static _Atomic long finished_ticket;
static _Atomic unsigned long long last_capture;

static entry_point find(const char *api, int version)
{
    static entry_point resolve;
    void *function = NULL;
    if (!resolve)
        resolve = (entry_point)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    resolve(api, &function, version, 0UL, NULL);
    return (entry_point)function;
}

#define BARE(api)                                    \
    ({                                               \
        static entry_point found;                    \
        found ? found : (found = find(#api, 12000)); \
    })

static void use_context(void)
{
    void *context = NULL;
    if (has_context)
        return;
    BARE(cuDevicePrimaryCtxRetain)(&context, device);
    BARE(cuCtxSetCurrent)(context);
    has_context = 1;
}

#define DRIVER(api) (use_context(), BARE(api))

static struct kernel *slot_of(const void *stub)
{
    size_t index = (uintptr_t)stub * 0x9e3779b97f4a7c15U >> 46;
    while (kernels[index].stub && kernels[index].stub != stub)
        index = (index + 1) % KERNEL_SLOTS;
    return &kernels[index];
}

void **__cudaRegisterFatBinary(void *image)
{
    static void *module;
    return &module;
}

void __cudaRegisterFunction(void **module, const char *stub, char *symbol, const char *name)
{
    *slot_of(stub) = (struct kernel){stub, name, NULL};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream)
{
    pending.grid = grid;
    pending.block = block;
    pending.shared_bytes = shared_bytes;
    pending.stream = stream;
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream)
{
    *grid = pending.grid;
    *block = pending.block;
    *shared_bytes = pending.shared_bytes;
    *stream = pending.stream;
    return 0;
}

int __cudaGetKernel(const void **kernel, const void *stub)
{
    *kernel = stub;
    return 0;
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    struct kernel *kernel = slot_of(stub);
    const char *name = kernel->name ? kernel->name : "unnamed";
    if (!kernel->function)
        DRIVER(cuLibraryGetKernel)(&kernel->function, NULL, name);
    return DRIVER(cuLaunchKernel)(kernel->function, grid.x, grid.y, grid.z, block.x, block.y,
                                  block.z, shared_bytes, stream, arguments, NULL);
}

int __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                       size_t shared_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return BARE(cuDeviceGetCount)(count);
}

cudaError_t cudaGetDevice(int *current)
{
    *current = device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int wanted)
{
    has_context &= device == wanted;
    device = wanted;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return BARE(cuDriverGetVersion)(version);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    return BARE(cuMemGetInfo_v2)(free_bytes, total_bytes);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index)
{
    *properties = (struct cudaDeviceProp){
        .name = "Stand-in device (no GPU)",
        .major = 9,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .multiProcessorCount = 100,
        .maxThreadsPerMultiProcessor = 2048,
        .maxBlocksPerMultiProcessor = 32,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = 49152,
    };
    return BARE(cuDeviceTotalMem_v2)(&properties->totalGlobalMem, index);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int index)
{
    static const int values[] = {
        [cudaDevAttrMemoryPoolsSupported] = 1,
        [cudaDevAttrComputeCapabilityMajor] = 9,
        [cudaDevAttrMultiProcessorCount] = 100,
        [cudaDevAttrMaxGridDimX] = INT32_MAX,
    };
    *value = attribute < sizeof values / sizeof *values ? values[attribute] : 0;
    return cudaSuccess;
}

/* CUB's sorts and scans choose their tuning by these two. */
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub)
{
    *attributes = (struct cudaFuncAttributes){
        .ptxVersion = 90, .binaryVersion = 90, .maxThreadsPerBlock = 1024};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags)
{
    *blocks = 1;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == (cudaError_t)OUT_OF_MEMORY ? "out of memory" : "stand-in error";
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *api, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    *function = (void *)find(api, (int)version);
    if (status)
        *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

#undef cudaGetDriverEntryPoint
cudaError_t cudaGetDriverEntryPoint(const char *api, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status)
{
    return cudaGetDriverEntryPointByVersion(api, function, CUDART_VERSION, flags, status);
}

cudaError_t cudaMalloc(void **address, size_t bytes)
{
    return DRIVER(cuMemAlloc)(address, bytes);
}

cudaError_t cudaFree(void *address)
{
    return DRIVER(cuMemFree)(address);
}

cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream)
{
    return DRIVER(cuMemAllocAsync)(address, bytes, stream);
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream)
{
    return DRIVER(cuMemFreeAsync)(address, stream);
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags)
{
    return DRIVER(cuMemHostAlloc)(address, bytes, flags);
}

cudaError_t cudaFreeHost(void *address)
{
    return DRIVER(cuMemFreeHost)(address);
}

/* No data is kept, so whatever is read back is zero. */
cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream)
{
    if ((uintptr_t)target < DEVICE_BASE || (uintptr_t)target >= DEVICE_END)
        memset(target, 0, bytes);
    return DRIVER(cuMemcpyAsync)(target, source, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t bytes, cudaStream_t stream)
{
    return DRIVER(cuMemsetD8Async)(target, value, bytes, stream);
}

cudaError_t cudaDeviceSynchronize(void)
{
    finished_ticket = last_ticket;
    return DRIVER(cuCtxSynchronize)();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    finished_ticket = last_ticket;
    return DRIVER(cuStreamSynchronize)(stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    *stream = (cudaStream_t)__atomic_add_fetch(&last_handle, 16, __ATOMIC_RELAXED);
    return cudaSuccess;
}

struct CUevent_st {
    long ticket;
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->ticket = ++last_ticket;
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    const char *lag = getenv("STANDIN_EVENT_LAG");
    long ticket = event->ticket;
    return ticket <= finished_ticket || ticket <= last_ticket - (lag ? atol(lag) : 0)
               ? cudaSuccess
               : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    if (event->ticket > finished_ticket)
        finished_ticket = event->ticket;
    return DRIVER(cuEventSynchronize)(event);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -3;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    return BARE(cuStreamIsCapturing)(stream, status);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    last_capture++;
    return DRIVER(cuStreamBeginCapture)(stream, mode);
}

/* Its later arguments differ between releases of CUDA, and are not needed. */
#define CAPTURE_INFO(symbol)                                                                \
    int capture_info_##symbol(cudaStream_t, int *, unsigned long long *) __asm__(#symbol);  \
    int capture_info_##symbol(cudaStream_t stream, int *status, unsigned long long *number) \
    {                                                                                       \
        if (number)                                                                         \
            *number = last_capture;                                                         \
        return BARE(cuStreamIsCapturing)(stream, status);                                   \
    }

CAPTURE_INFO(cudaStreamGetCaptureInfo)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v2)

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return DRIVER(cuStreamEndCapture)(stream, graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return DRIVER(cuGraphInstantiateWithFlags)(executable, graph, flags);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags)
{
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return DRIVER(cuGraphLaunch)(executable, stream);
}
