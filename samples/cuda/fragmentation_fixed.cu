// fragmentation.cu with the long-lived buffers allocated first, in segments of their own.
#include <c10/cuda/CUDACachingAllocator.h>

#include "check.cuh"

namespace cache = c10::cuda::CUDACachingAllocator;

constexpr size_t workspace_bytes = size_t{2} << 30;
constexpr size_t table_bytes = size_t{8} << 20;

static void solve()
{
    void *workspace = cache::raw_alloc(workspace_bytes);
    check(cudaMemsetAsync(workspace, 0, workspace_bytes));
    cache::raw_delete(workspace);
}

int main()
{
    void *tables[6];
    cache::init(1);
    for (void *&table : tables)
        table = cache::raw_alloc(table_bytes);
    solve();
    for (int round = 0; round < 100; round++)
        solve();
    check(cudaDeviceSynchronize());
    for (void *table : tables)
        cache::raw_delete(table);
}
