/* Times launches on the stand-in driver, for test/bench/local.py.
 *
 *   launch_cost cost              nanoseconds for a launch, and for a clock_gettime
 *   launch_cost paced RATE SECS   launches at that rate, printing resident KiB each second */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "test/standin/cuda.h"

enum {
    KERNELS = 16,
    ROUNDS = 201,
    CALLS = 20000,
    PAUSE_US = 8000, /* so that the timed launches are recorded ones, not dropped ones */
};

static void *kernels[KERNELS];

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void launch(long index)
{
    cuLaunchKernel(kernels[index % KERNELS], 1 + index % 64, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL);
}

static void measure_cost(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec ignored;
        double start = now_ns();
        for (int call = 0; call < CALLS; call++)
            launch(call);
        double middle = now_ns();
        for (int call = 0; call < CALLS; call++)
            clock_gettime(CLOCK_MONOTONIC, &ignored);
        printf("%.2f %.2f\n", (middle - start) / CALLS, (now_ns() - middle) / CALLS);
        usleep(PAUSE_US);
    }
}

static void print_resident_kib(void)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) {
        if (strncmp(line, "VmRSS:", 6) == 0)
            printf("%ld\n", strtol(line + 6, NULL, 10));
    }
    if (status)
        fclose(status);
}

static void run_paced(long rate, long seconds)
{
    for (long second = 0; second < seconds; second++) {
        double start = now_ns();
        for (long call = 0; call < rate; call++) {
            while (call % 64 == 0 && now_ns() < start + 1e9 * (double)call / (double)rate)
                continue;
            launch(call);
        }
        print_resident_kib();
    }
}

int main(int count, char **arguments)
{
    void *context = NULL;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    for (int index = 0; index < KERNELS; index++) {
        char name[32];
        snprintf(name, sizeof name, "kernel_%d", index);
        cuModuleGetFunction(&kernels[index], NULL, name);
    }
    if (count == 4)
        run_paced(strtol(arguments[2], NULL, 10), strtol(arguments[3], NULL, 10));
    else
        measure_cost();
    return 0;
}
