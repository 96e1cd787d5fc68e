#include "libkernalin/sampling/counters/exclusive_launch.h"

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/sampling/driver_state.h"
#include "libkernalin/sampling/gate.h"

#define GATE_WAIT_NS (20 * KL_MS)
/* The CPU may be this far ahead of the GPU. */
#define IDLE_WAIT_NS (5 * KL_SECOND)
#define TRIAL_RUN_WAIT_NS (1 * KL_SECOND)
#define LONGEST_LAUNCH_NS 200000
#define SHORTEST_NS 1000.0

enum {
    NO_TIMING = 2
};

static struct {
    void *start;
    void *end;
    uint64_t begun_ns;
} trial_run;

bool kl_can_launch_exclusively(void)
{
    const struct kl_driver *driver = kl_driver();
    return driver->current_context && driver->push_context && driver->pop_context &&
           driver->create_event && driver->destroy_event && driver->record_event &&
           driver->record_context && driver->query_event && driver->elapsed;
}

bool kl_hold_work(void)
{
    if (kl_gate_close(&kl_work_gate, GATE_WAIT_NS) && atomic_load(&kl_open_captures) == 0)
        return true;
    kl_gate_open(&kl_work_gate);
    return false;
}

void kl_within_context(const void *context, void (*run)(void))
{
    bool is_pushed = context != kl_current_context() && kl_driver()->push_context(context) == 0;
    run();
    if (is_pushed)
        kl_driver()->pop_context(&context);
}

static bool await(void *event, uint64_t limit_ns)
{
    uint64_t since_ns = kl_clock_ns(CLOCK_MONOTONIC);
    int result = 0;
    while ((result = kl_driver()->query_event(event)) == KL_CU_NOT_READY &&
           kl_wait_on(since_ns, limit_ns))
        continue;
    return result == 0;
}

bool kl_await_idle(const void *context)
{
    void *event = NULL;
    if (kl_driver()->create_event(&event, NO_TIMING) != 0)
        return false;
    bool is_idle = kl_driver()->record_context(context, event) == 0 && await(event, IDLE_WAIT_NS);
    kl_driver()->destroy_event(event);
    return is_idle;
}

static void destroy_events(void)
{
    if (trial_run.start)
        kl_driver()->destroy_event(trial_run.start);
    if (trial_run.end)
        kl_driver()->destroy_event(trial_run.end);
    trial_run.start = NULL;
    trial_run.end = NULL;
}

bool kl_trial_run_begin(uint64_t stream)
{
    if (kl_driver()->create_event(&trial_run.start, 0) == 0 &&
        kl_driver()->create_event(&trial_run.end, 0) == 0 &&
        kl_driver()->record_event(trial_run.start, stream) == 0) {
        trial_run.begun_ns = kl_clock_ns(CLOCK_MONOTONIC);
        return true;
    }
    destroy_events();
    return false;
}

/* On an idle GPU the events also time the launch itself, unless the launch waits for its kernel. */
double kl_trial_run_end(uint64_t stream)
{
    double call_ns = (double)(kl_clock_ns(CLOCK_MONOTONIC) - trial_run.begun_ns);
    float ms = 0;
    bool has_ended = kl_driver()->record_event(trial_run.end, stream) == 0 &&
                     await(trial_run.end, TRIAL_RUN_WAIT_NS) &&
                     kl_driver()->elapsed(&ms, trial_run.start, trial_run.end) == 0;
    destroy_events();
    double ns = (double)ms * KL_MS - (call_ns < LONGEST_LAUNCH_NS ? call_ns : LONGEST_LAUNCH_NS);
    return has_ended ? (ns > SHORTEST_NS ? ns : SHORTEST_NS) : 0;
}
