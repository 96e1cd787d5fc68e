/* An exception, and a thread's exit, that begin inside the driver and pass through our hooks. It
 * prints how many destructors ran on the way, and makes five launches afterwards. */
#include <csignal>
#include <cstdio>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

extern "C" {
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuStreamSynchronize(void *stream);
int cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared, void *stream, void **parameters, void **extra);
}

static int destroyed;

struct Witness {
    ~Witness()
    {
        destroyed++;
    }
};

static void *wait_until_interrupted(void *unused)
{
    Witness witness;
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);
    ualarm(100000, 0);
    cuStreamSynchronize(reinterpret_cast<void *>(0xdead0));
    return unused;
}

int main()
{
    void *context = nullptr;
    void *kernel = nullptr;
    pthread_t thread;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuModuleGetFunction(&kernel, nullptr, "after");
    signal(SIGALRM, [](int) { throw std::runtime_error("through the hook"); });
    try {
        wait_until_interrupted(nullptr);
    } catch (const std::runtime_error &error) {
        puts(error.what());
    }
    signal(SIGALRM, [](int) { pthread_exit(nullptr); }); /* this thread still has it blocked */
    pthread_create(&thread, nullptr, wait_until_interrupted, nullptr);
    pthread_join(thread, nullptr);
    for (int index = 0; index < 5; index++)
        cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr);
    printf("%d\n", destroyed);
}
