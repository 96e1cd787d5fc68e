// Calls that few jobs make. test_calls.py knows the numbers.
#include <cuda.h>

#include "../../../samples/cuda/check.cuh"

static void check(CUresult result)
{
    check((cudaError_t)result);
}

__global__ void spin(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;)
        continue;
}

static void waits(cudaStream_t stream)
{
    static int calls;
    CUdeviceptr word;
    CUstreamBatchMemOpParams write = {};
    check(cuMemAlloc(&word, 8));
    write.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, word, {7}};
    check(cuStreamBatchMemOp(stream, 1, &write, 0));
    check(cuStreamWaitValue32(stream, word, 7, CU_STREAM_WAIT_VALUE_EQ));
    check(cuStreamWaitValue64(stream, word, 7, CU_STREAM_WAIT_VALUE_EQ));
    check(cudaLaunchHostFunc(
        stream, [](void *count) { *(int *)count += 1; }, &calls));
    check(cudaStreamAddCallback(
        stream, [](cudaStream_t, cudaError_t, void *count) { *(int *)count += 10; }, &calls, 0));
    check(cudaStreamSynchronize(stream));
    std::printf("%d\n", calls);
}

static void memory(cudaStream_t stream)
{
    cudaMipmappedArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    check(cudaMallocMipmappedArray(&array, &format, make_cudaExtent(64, 64, 0), 3));
    check(cudaFreeMipmappedArray(array));

    CUdeviceptr managed[2];
    size_t sizes[] = {4096, 8192}, first = 0;
    CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    for (int index = 0; index < 2; index++)
        check(cuMemAllocManaged(&managed[index], sizes[index], CU_MEM_ATTACH_GLOBAL));
    check(cuMemPrefetchBatchAsync(managed, sizes, 2, &gpu, &first, 1, 0, stream));
    check(cudaStreamSynchronize(stream));
}

static cudaStream_t stream_with_16_sms()
{
    CUdevResource all, part;
    CUdevResourceDesc description;
    CUgreenCtx context;
    CUstream stream;
    unsigned groups = 1;
    check(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    check(cuDevSmResourceSplitByCount(&part, &groups, &all, nullptr, 0, 16));
    check(cuDevResourceGenerateDesc(&description, &part, 1));
    check(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    check(cuGreenCtxStreamCreate(&stream, context, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

int main(int count, char **)
{
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    waits(stream);
    memory(stream);
    if (count > 1)
        stream = stream_with_16_sms();
    for (int step = 0; step < 200; step++) {
        for (int launch = 0; launch < 5; launch++)
            spin<<<16, 1024, 0, stream>>>(3000000);
        check(cudaStreamSynchronize(stream));
    }
}
