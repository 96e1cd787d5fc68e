/* Timestamps: the CPU's counter where it is reliable, else the monotonic clock. Either way there
 * are one to a few ticks in a nanosecond, which constants in ticks rely on. Any thread, after
 * kl_clock_init. */
#ifndef KL_CLOCK_H
#define KL_CLOCK_H

#include <time.h>

#include "libkernalin/format/file.h"

#define KL_MS ((uint64_t)1000000)
#define KL_SECOND (1000 * KL_MS)

extern bool kl_clock_uses_counter;
extern struct kl_anchor kl_clock_start;

void kl_clock_init(void);
void kl_clock_restart(void); /* in a forked child */
struct kl_anchor kl_clock_anchor(void);

static inline uint64_t kl_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * KL_SECOND + (uint64_t)now.tv_nsec;
}

/* Out of line, so that the code of each event does not hold it. */
uint64_t kl_clock_monotonic_ns(void);

#ifdef __aarch64__

/* The generic timer may run as slowly as 25 MHz, so it is scaled up. */
extern uint8_t kl_counter_shift;

static inline uint64_t kl_read_counter(void)
{
    uint64_t count = 0;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count << kl_counter_shift;
}

static inline void kl_finish_instructions(void)
{
    __asm__ volatile("isb" ::: "memory");
}

#else

static inline uint64_t kl_read_counter(void)
{
    return __builtin_ia32_rdtsc();
}

static inline void kl_finish_instructions(void)
{
    __builtin_ia32_lfence();
}

#endif

static inline uint64_t kl_ticks(void)
{
    return __builtin_expect(kl_clock_uses_counter, 1) ? kl_read_counter() : kl_clock_monotonic_ns();
}

/* For timing a few instructions: the CPU finishes those before, and starts none after. */
static inline uint64_t kl_ticks_fenced(void)
{
    kl_finish_instructions();
    uint64_t ticks = kl_ticks();
    kl_finish_instructions();
    return ticks;
}

static inline struct timespec kl_deadline(clockid_t clock, uint64_t wait_ns)
{
    uint64_t ns = kl_clock_ns(clock) + wait_ns;
    return (struct timespec){.tv_sec = (time_t)(ns / KL_SECOND), .tv_nsec = (long)(ns % KL_SECOND)};
}

#endif
