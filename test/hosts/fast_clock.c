/* Preloaded after the recorder. Once speed_up is called, the clocks run a thousand times as fast,
 * and sleeps are as much shorter. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL

enum {
    SPEED = 1000
};

static _Atomic int64_t since_ns; /* on the real monotonic clock; 0 until then */

static int64_t ns_of(const struct timespec *time)
{
    return time->tv_sec * SECOND + time->tv_nsec;
}

static struct timespec time_of(int64_t ns)
{
    return (struct timespec){ns / SECOND, ns % SECOND};
}

static int64_t real_ns(clockid_t clock)
{
    struct timespec now;
    syscall(SYS_clock_gettime, clock, &now);
    return ns_of(&now);
}

static int64_t gained_ns(void)
{
    return since_ns ? (real_ns(CLOCK_MONOTONIC) - since_ns) * (SPEED - 1) : 0;
}

void speed_up(void)
{
    since_ns = real_ns(CLOCK_MONOTONIC);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    *now = time_of(real_ns(clock) + (clock <= CLOCK_MONOTONIC ? gained_ns() : 0));
    return 0;
}

int nanosleep(const struct timespec *length, struct timespec *left)
{
    struct timespec shorter = time_of(ns_of(length) / (since_ns ? SPEED : 1));
    return (int)syscall(SYS_nanosleep, &shorter, left);
}

/* Only for a condition on the monotonic clock, as the compressor's is. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                           const struct timespec *deadline)
{
    __typeof__(pthread_cond_timedwait) *real = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
    int64_t now_ns = real_ns(CLOCK_MONOTONIC);
    int64_t wait_ns = ns_of(deadline) - now_ns - gained_ns();
    struct timespec sooner = time_of(now_ns + (wait_ns > 0 ? wait_ns : 0) / (since_ns ? SPEED : 1));
    return real(condition, lock, &sooner);
}
