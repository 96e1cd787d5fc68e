/* busy FILE THREADS [noisy]: launches and allocates until it is killed.
 *
 * Thread T's Nth call is a launch of N blocks on stream 16 (T + 1), or for every 50th an allocation
 * or a free. After each call the thread stores N in word T of the file, which a kill cannot lose.
 * Noisy launches compress badly, so that a ring wraps soon.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libkernalin/format/hash.h"
#include "test/standin/cuda.h"

static volatile uint64_t *returned;
static void *kernel;
static bool is_noisy;

static void *work(void *argument)
{
    uintptr_t thread = (uintptr_t)argument;
    void *stream = (void *)(16 * (thread + 1));
    uint64_t address = 0;
    for (unsigned call = 1;; call++) {
        uint64_t noise = is_noisy ? kl_hash_mix(thread, call) : 0x10001;
        if (call % 100 == 50)
            cuMemAllocAsync(&address, call, stream);
        else if (call % 100 == 0)
            cuMemFreeAsync(address, stream);
        else
            cuLaunchKernel(kernel, call, (uint16_t)noise, (uint16_t)(noise >> 16), 32, 1, 1,
                           (uint32_t)(noise >> 32), stream, NULL, NULL);
        returned[thread] = call;
        if (call % 64 == 0)
            usleep(100);
    }
    return NULL;
}

int main(int count, char **arguments)
{
    void *context = NULL;
    is_noisy = count == 4;
    int fd = count >= 3 ? open(arguments[1], O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
    if (fd < 0 || ftruncate(fd, 4096) != 0)
        return 1;
    returned = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuModuleGetFunction(&kernel, NULL, "busy");
    for (uintptr_t thread = 0; thread < strtoul(arguments[2], NULL, 10); thread++) {
        pthread_t id;
        pthread_create(&id, NULL, work, (void *)thread);
    }
    puts("started");
    fflush(stdout);
    return pause();
}
