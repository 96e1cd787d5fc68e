// One of each kind of call, through the runtime and through the linked driver. test_calls.py knows
// the numbers.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../samples/cuda/check.cuh"

__global__ void touch(int *data, int index)
{
    __shared__ int tile[64];
    volatile int indexed[32];
    indexed[index % 32] = index;
    tile[threadIdx.x % 64] = indexed[(index + threadIdx.x) % 32];
    __syncthreads();
    data[threadIdx.x] = tile[0];
}

static void launches(int *data, cudaStream_t stream)
{
    int index = 0;
    void *arguments[] = {&data, &index};
    cudaLaunchConfig_t config = {dim3(3), dim3(32), 0, stream};
    touch<<<dim3(1, 2, 3), dim3(8, 4, 2), 128>>>(data, 0); // plain launch
    check(cudaLaunchCooperativeKernel((void *)touch, dim3(2), dim3(32), arguments, 0, stream));
    check(cudaLaunchKernelEx(&config, touch, data, 0));
    CUfunction function;
    check(cudaGetFuncBySymbol(&function, (void *)touch));
    check((cudaError_t)cuLaunchKernel(function, 4, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr));
    cuLaunchKernel(function, 5, 1, 1, 4096, 1, 1, 0, stream, arguments, nullptr);

    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, touch));
    std::printf("%d %zu %zu\n", attributes.numRegs, attributes.sharedSizeBytes,
                attributes.localSizeBytes);
}

// The second stream joins the capture through an event. The third runs for real meanwhile.
static void graphs(int *data, cudaStream_t stream)
{
    cudaStream_t joined, apart;
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamCreateWithFlags(&joined, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
    check(cudaEventCreate(&event));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    touch<<<6, 32, 0, stream>>>(data, 0);
    check(cudaEventRecord(event, stream));
    check(cudaStreamWaitEvent(joined, event));
    touch<<<7, 32, 0, joined>>>(data, 0);
    touch<<<8, 32, 0, apart>>>(data, 0);
    check(cudaEventRecord(event, joined));
    check(cudaStreamWaitEvent(stream, event));
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));
    check(cudaGraphLaunch(executable, stream));
    check(cudaEventRecord(event, stream));
    check(cudaEventSynchronize(event));
    check(cudaStreamSynchronize(stream));
}

static void copies(int *data, cudaStream_t stream)
{
    static char host[4096];
    check(cudaMemcpy(data, host, 101, cudaMemcpyHostToDevice));
    check(cudaMemcpyAsync(host, data, 102, cudaMemcpyDeviceToHost, stream));
    check(cudaMemcpyAsync(data + 512, data, 103, cudaMemcpyDeviceToDevice, stream));
    check(cudaMemcpy2D(data, 64, host, 64, 52, 2, cudaMemcpyHostToDevice));
    cudaMemcpy3DParms volume = {};
    volume.srcPtr = make_cudaPitchedPtr(host, 64, 64, 8);
    volume.dstPtr = make_cudaPitchedPtr(data, 64, 64, 8);
    volume.extent = make_cudaExtent(7, 5, 3);
    volume.kind = cudaMemcpyHostToDevice;
    check(cudaMemcpy3DAsync(&volume, stream));
    check(cudaMemsetAsync(data, 0, 106, stream));
    check(cudaMemset2D(data, 128, 0, 107, 2));
}

static void allocations(cudaStream_t stream)
{
    void *block;
    check(cudaMallocManaged(&block, 2002));
    check(cudaFree(block));
    check(cudaMallocHost(&block, 2003));
    check(cudaFreeHost(block));
    check(cudaMallocAsync(&block, 2004, stream));
    check(cudaFreeAsync(block, stream));
    if (cudaMalloc(&block, size_t{1} << 44) == cudaSuccess)
        std::exit(1);
    cudaGetLastError();

    CUmemAllocationProp properties = {};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    check((cudaError_t)cuMemCreate(&handle, 2 << 20, &properties, 0));
    check((cudaError_t)cuMemAddressReserve(&range, 2 << 20, 0, 0, 0));
    check((cudaError_t)cuMemMap(range, 2 << 20, 0, handle, 0));
    check((cudaError_t)cuMemRelease(handle));
    check((cudaError_t)cuMemUnmap(range, 2 << 20));
}

// Forked before CUDA starts, so that it can use CUDA itself.
static int open_shared(int pipe_end)
{
    cudaIpcMemHandle_t handle;
    void *shared;
    if (read(pipe_end, &handle, sizeof handle) != sizeof handle)
        return 1;
    check(cudaIpcOpenMemHandle(&shared, handle, cudaIpcMemLazyEnablePeerAccess));
    check(cudaIpcCloseMemHandle(shared));
    return 0;
}

int main()
{
    int ends[2];
    if (pipe(ends) != 0)
        return 1;
    if (fork() == 0) {
        close(ends[1]);
        return open_shared(ends[0]);
    }

    int *data;
    int status = 1;
    cudaStream_t stream;
    cudaIpcMemHandle_t handle;
    check(cudaMalloc(&data, 20001)); // plain allocation
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    launches(data, stream);
    graphs(data, stream);
    copies(data, stream);
    allocations(stream);
    check(cudaDeviceSynchronize());
    check(cudaIpcGetMemHandle(&handle, data));
    if (write(ends[1], &handle, sizeof handle) == sizeof handle)
        wait(&status);
    check(cudaFree(data));
    return status != 0;
}
