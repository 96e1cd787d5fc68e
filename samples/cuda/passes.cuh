// `for (passes loop; loop.goes_on();)` repeats its body for a while, and prints the median time of
// one pass in milliseconds.
#include <algorithm>
#include <chrono>
#include <vector>

#include "check.cuh"

class passes
{
  public:
    bool goes_on()
    {
        check(cudaGetLastError());
        if (count++ % batch)
            return true;
        check(cudaDeviceSynchronize());
        auto now = std::chrono::steady_clock::now();
        if (count > 1)
            ms.push_back(std::chrono::duration<double, std::milli>(now - last).count() / batch);
        last = now;
        if (ms.size() < batches)
            return true;
        std::sort(ms.begin(), ms.end());
        printf("%.4f\n", ms[ms.size() / 2]);
        return false;
    }

  private:
    static constexpr int batch = 20;
    static constexpr size_t batches = 10;
    int count = 0;
    std::vector<double> ms;
    std::chrono::steady_clock::time_point last;
};

template <typename T> T *zeros(size_t count)
{
    T *data = nullptr;
    check(cudaMalloc(&data, count * sizeof(T)));
    check(cudaMemset(data, 0, count * sizeof(T)));
    return data;
}
