// `for (passes loop; loop.goes_on();)` repeats its body for a while, and prints the median pass in
// milliseconds.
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
        check(cudaDeviceSynchronize());
        auto now = std::chrono::steady_clock::now();
        if (has_begun)
            ms.push_back(std::chrono::duration<double, std::milli>(now - last).count());
        has_begun = true;
        last = now;
        if (ms.size() < 200)
            return true;
        std::sort(ms.begin(), ms.end());
        printf("%.4f\n", ms[ms.size() / 2]);
        return false;
    }

  private:
    std::vector<double> ms;
    std::chrono::steady_clock::time_point last;
    bool has_begun = false;
};

template <typename T> T *zeros(size_t count)
{
    T *data = nullptr;
    check(cudaMalloc(&data, count * sizeof(T)));
    check(cudaMemset(data, 0, count * sizeof(T)));
    return data;
}
