#include "libkernalin/sampling/counters/perfmon_owner.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/counters/exclusive_launch.h"
#include "libkernalin/sampling/counters/pm_sampler.h"
#include "libkernalin/sampling/counters/range_profiler.h"
#include "libkernalin/sampling/counters/source_lines.h"
#include "libkernalin/sampling/cupti.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/sampling/driver_state.h"
#include "libkernalin/sampling/gate.h"
#include "libkernalin/sampling/launch_arguments.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"

#define TICK_NS (100 * KL_MS)
#define LOCK_WAIT_NS (20 * KL_SECOND)
#define ROUND_IDLE_NS (5 * KL_SECOND)
/* Opening a window is slow, and a short job's launches must not wait for it. */
#define FIRST_WINDOW_NS (3 * KL_SECOND)
#define AFTER_ROUND_NS (500 * KL_MS)
#define WINDOW_NS (1 * KL_SECOND)
#define WINDOW_PERIOD_NS (60 * KL_SECOND)

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's, and the linker's
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *module);
extern void *__dso_handle __attribute__((visibility("hidden")));
// NOLINTEND(bugprone-reserved-identifier)

KL_HOT_DATA _Atomic bool kl_perfmon_is_running;
_Atomic bool kl_counters_are_on;

/* Under the lock. */
static struct {
    bool is_initialized;
    bool has_plan;
    bool has_had_round;
    const void *round_context;
    unsigned device;
    uint64_t used_ns; /* when the round was last used */
    enum kl_pm_sampling sampling;
    uint64_t window_ns; /* when the next window opens, or the open one closes */
} perfmon;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void yield_at_exit(void *unused)
{
    (void)unused;
    kl_perfmon_yield();
}

/* CUPTI registers exit handlers as it goes, which run before any of ours, and a CUPTI call that is
 * under way meanwhile may never return. The exiting thread's own destructors run before all
 * handlers. */
static void watch_for_exit(void)
{
    static _Atomic bool is_watched;
    if (!atomic_load(&is_watched) && syscall(SYS_gettid) == getpid() &&
        !atomic_exchange(&is_watched, true))
        __cxa_thread_atexit_impl(yield_at_exit, NULL, &__dso_handle);
}

bool kl_perfmon_enter(void)
{
    watch_for_exit();
    struct timespec deadline = kl_deadline(CLOCK_REALTIME, LOCK_WAIT_NS);
    kl_self.holds_perfmon = pthread_mutex_timedlock(&lock, &deadline) == 0;
    return kl_self.holds_perfmon;
}

static void unlock(void)
{
    kl_self.holds_perfmon = false;
    pthread_mutex_unlock(&lock);
}

void kl_perfmon_leave(void)
{
    perfmon.used_ns = kl_clock_ns(CLOCK_MONOTONIC);
    unlock();
}

void kl_perfmon_explain(const char *why)
{
    kl_say("no hardware counters: %s. Recording the rest", why);
    kl_state_fact(KL_FACT_COUNTERS, why);
}

static bool may_stage(void)
{
    return kl_session() == KL_SESSION_RECORDING;
}

static void mark(enum kl_mark_op op)
{
    struct kl_record record = {.kind = KL_MARK, .op = op, .device = KL_NO_DEVICE};
    record.ticks = kl_ticks();
    if (may_stage())
        kl_stage(KL_LOSS_DRIVER_MEMORY, &record);
}

static int initialize(void)
{
    if (perfmon.is_initialized)
        return 0;
    int result =
        kl_profiler.initialize(&(struct kl_cupti_head){sizeof(struct kl_cupti_head), NULL});
    perfmon.is_initialized = result == 0;
    return result;
}

int kl_perfmon_open_round(const void *context, unsigned device)
{
    int result = initialize();
    kl_pm_sampler_close(true);
    if (result == 0 && !perfmon.has_plan)
        result = kl_range_profiler_plan(context, device);
    perfmon.has_plan = result == 0;
    if (result != 0 || !kl_range_profiler_suits(device))
        return result;
    mark(KL_MARK_ROUND_BEGIN);
    kl_timeline_pause(true);
    perfmon.round_context = context;
    return 0;
}

const void *kl_perfmon_round_context(void)
{
    return perfmon.round_context;
}

void kl_perfmon_close_round(void)
{
    if (!perfmon.round_context)
        return;
    kl_within_context(perfmon.round_context, kl_range_profiler_close);
    perfmon.round_context = NULL;
    if (!perfmon.has_had_round || perfmon.sampling == KL_PM_ALWAYS)
        perfmon.window_ns = kl_clock_ns(CLOCK_MONOTONIC) + AFTER_ROUND_NS;
    if (!perfmon.has_had_round) /* for an exit from a thread other than the main one */
        atexit(kl_perfmon_yield);
    perfmon.has_had_round = true;
    if (atomic_load(&kl_perfmon_is_running))
        kl_timeline_pause(false);
    mark(KL_MARK_ROUND_END);
}

void kl_perfmon_give_up(int result)
{
    kl_perfmon_close_round();
    perfmon.sampling = KL_PM_OFF;
    if (atomic_exchange(&kl_counters_are_on, false))
        kl_perfmon_explain(kl_profiler_error_text(result));
}

static void note_no_pm_samples(int result)
{
    char note[256];
    snprintf(note, sizeof note, "no PM samples: %s", kl_profiler_error_text(result));
    kl_state_fact(KL_FACT_NOTE, note);
}

/* A failure may be temporary, as when another rank had the same GPU, so the next window is still
 * tried. */
static void turn_window(uint64_t now_ns)
{
    perfmon.window_ns = now_ns + WINDOW_PERIOD_NS;
    if (kl_pm_sampler_is_open()) {
        kl_pm_sampler_close(true);
        return;
    }
    int result = initialize();
    result = result ? result : kl_pm_sampler_open(perfmon.device);
    if (result != 0)
        note_no_pm_samples(result);
    else
        perfmon.window_ns = perfmon.sampling == KL_PM_ALWAYS
                                ? UINT64_MAX
                                : kl_clock_ns(CLOCK_MONOTONIC) + WINDOW_NS;
}

static void poll_once(void)
{
    uint64_t now_ns = kl_clock_ns(CLOCK_MONOTONIC);
    if (kl_capture_is_open())
        return;
    if (perfmon.round_context) {
        if (now_ns - perfmon.used_ns > ROUND_IDLE_NS && kl_hold_work()) {
            kl_perfmon_close_round();
            kl_gate_open(&kl_work_gate);
        }
    } else if (perfmon.sampling != KL_PM_OFF && now_ns >= perfmon.window_ns) {
        mark(KL_MARK_HOLD);
        turn_window(now_ns);
        mark(KL_MARK_HOLD);
    } else if (kl_pm_sampler_is_open() && kl_pm_sampler_drain() != 0) {
        perfmon.window_ns = now_ns;
    }
}

static void *run(void *unused)
{
    kl_self.busy = true;
    kl_relax_capture_mode();
    while (atomic_load(&kl_perfmon_is_running) && may_stage()) {
        nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL);
        if (!kl_perfmon_enter())
            continue;
        if (atomic_load(&kl_perfmon_is_running))
            poll_once();
        unlock();
    }
    kl_perfmon_yield();
    return unused;
}

/* With `for_good`, the performance monitor is not taken again. */
static void release(bool for_good)
{
    int saved_errno = errno;
    bool was_busy = kl_self.busy;
    if (!atomic_load(&kl_perfmon_is_running) || kl_self.holds_perfmon || kl_self.calls_cupti ||
        !kl_file_is_mine() || !kl_perfmon_enter())
        return;
    KL_DEFER_CANCELLATION();
    kl_self.busy = true;
    if (for_good) {
        atomic_store(&kl_perfmon_is_running, false);
        atomic_store(&kl_counters_are_on, false);
    }
    kl_perfmon_close_round();
    if (kl_pm_sampler_is_open())
        perfmon.window_ns = kl_clock_ns(CLOCK_MONOTONIC) + FIRST_WINDOW_NS;
    kl_pm_sampler_close(may_stage());
    unlock();
    kl_self.busy = was_busy;
    errno = saved_errno;
}

void kl_perfmon_release(void)
{
    release(false);
}

void kl_perfmon_yield(void)
{
    release(true);
}

void kl_perfmon_start(enum kl_pm_sampling sampling, unsigned device)
{
    struct kl_cupti cupti;
    if (!kl_cupti_load(&cupti) || !kl_profiler_load(cupti.library) ||
        !kl_can_launch_exclusively()) {
        kl_perfmon_explain(kl_profiler_error_text(KL_PROFILER_TOO_OLD));
        return;
    }
    kl_source_lines_load(cupti.library);
    perfmon.sampling = sampling;
    perfmon.device = device;
    perfmon.window_ns =
        kl_clock_ns(CLOCK_MONOTONIC) + (sampling == KL_PM_ALWAYS ? 0 : FIRST_WINDOW_NS);
    atomic_store(&kl_perfmon_is_running, true);
    if (!kl_spawn("kernalin-pm", run)) {
        atomic_store(&kl_perfmon_is_running, false);
        kl_perfmon_explain("no thread could be started");
        return;
    }
    watch_for_exit();
    atexit(kl_perfmon_yield);
    mark(KL_MARK_HOLD);
    kl_state_fact(KL_FACT_COUNTERS, KL_COUNTERS_ON);
    atomic_store(&kl_counters_are_on, true);
}

void kl_perfmon_forget(void)
{
    atomic_store(&kl_perfmon_is_running, false);
    atomic_store(&kl_counters_are_on, false);
    memset(&perfmon, 0, sizeof perfmon);
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    kl_gate_forget(&kl_work_gate);
}
