#include "libkernalin/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "libkernalin/format/process.h"
#include "libkernalin/format/setting.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"

KL_HOT_DATA bool kl_clock_uses_counter;
struct kl_anchor kl_clock_start;

#ifdef __aarch64__

KL_HOT_DATA uint8_t kl_counter_shift;

/* All cores share the generic timer, and the kernel hides the errata of those that have any. */
static bool set_up_counter(void)
{
    uint64_t hertz = 0;
    __asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
    while (hertz && hertz << kl_counter_shift < 2 * KL_SECOND)
        kl_counter_shift++;
    return hertz != 0;
}

#else

#include <cpuid.h>

#define CPUID_POWER_LEAF 0x80000007U
#define CPUID_INVARIANT_TSC (1U << 8)

/* The kernel withdraws "tsc" from its list once it has seen cores disagree. */
static bool set_up_counter(void)
{
    char sources[128];
    kl_read_text("/sys/devices/system/clocksource/clocksource0/available_clocksource", sources,
                 sizeof sources);
    if (sources[0])
        return strstr(sources, "tsc") != NULL;
    unsigned registers[4];
    return __get_cpuid(CPUID_POWER_LEAF, &registers[0], &registers[1], &registers[2],
                       &registers[3]) &&
           (registers[3] & CPUID_INVARIANT_TSC);
}

#endif

static void choose_clock(void)
{
    kl_clock_uses_counter =
        !kl_setting_is(getenv("KERNALIN_CLOCK"), "monotonic") && set_up_counter();
    kl_clock_start = kl_clock_anchor();
}

void kl_clock_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    KL_DEFER_CANCELLATION();
    pthread_once(&once, choose_clock);
}

__attribute__((cold, noinline)) uint64_t kl_clock_monotonic_ns(void)
{
    return kl_clock_ns(CLOCK_MONOTONIC);
}

void kl_clock_restart(void)
{
    kl_clock_start = kl_clock_anchor();
}

/* Takes the quickest of a few tries, since being descheduled between two reads would skew the
 * rate. */
struct kl_anchor kl_clock_anchor(void)
{
    struct kl_anchor best = {0};
    uint64_t best_span = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        uint64_t before = kl_ticks();
        uint64_t monotonic_ns = kl_clock_ns(CLOCK_MONOTONIC);
        uint64_t wall_ns = kl_clock_ns(CLOCK_REALTIME);
        uint64_t span = kl_ticks() - before;
        if (span < best_span) {
            best_span = span;
            best = (struct kl_anchor){kl_clock_uses_counter ? before : monotonic_ns, monotonic_ns,
                                      wall_ns};
        }
    }
    return best;
}
