#include "libkernalin/sampling/counters/counters.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/counters/cubins.h"
#include "libkernalin/sampling/counters/exclusive_launch.h"
#include "libkernalin/sampling/counters/launch_picker.h"
#include "libkernalin/sampling/counters/range_profiler.h"
#include "libkernalin/sampling/counters/source_lines.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/sampling/driver_state.h"
#include "libkernalin/sampling/gate.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/site.h"

/* Tensor Core kernels load through paths that patching does not see. */
#define MOST_PATCHED_TENSOR_SHARE 0.2
#define PATCHED_SLOWDOWN 30

enum {
    MAX_MEASUREMENTS = 2048, /* each stays in every keyframe */
    MAX_FAILURES = 4,        /* in a row */
};

static struct {
    _Atomic bool is_set;
    enum kl_pm_sampling sampling;
    uint64_t budget_ns;

    /* Under the perfmon lock. */
    uint64_t spent_ns;
    uint32_t measurements;
    unsigned failures;
    struct {
        enum kl_action action;
        struct kl_candidate *configuration;
        unsigned group;
        uint64_t since_ns;
        uint64_t since_ticks;
        int cancel_state;
    } held;
} counters;

static pthread_mutex_t picker_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t now_ns(void)
{
    return kl_clock_ns(CLOCK_MONOTONIC);
}

void kl_counters_open(const struct kl_config *config)
{
    memset(&counters, 0, sizeof counters);
    picker_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    counters.sampling = config->pm_sampling;
    counters.budget_ns = config->counter_budget_ns;
    atomic_store(&counters.is_set, config->mode == KL_MODE_COUNTERS);
    if (config->mode == KL_MODE_COUNTERS)
        kl_timeline_observe_modules(kl_keep_cubin);
}

void kl_counters_start_if_set(unsigned device)
{
    if (!atomic_exchange(&counters.is_set, false))
        return;
    if (!kl_timeline_is_on())
        kl_state_fact(KL_FACT_COUNTERS, "counters mode needs timeline mode, which did not start");
    else if (!kl_picker_open())
        kl_perfmon_explain(kl_profiler_error_text(KL_PROFILER_NO_MEMORY));
    else
        kl_perfmon_start(counters.sampling, device);
}

static void stage(const struct kl_launch *launch, uint32_t number, unsigned counter, size_t index,
                  uint64_t value)
{
    struct kl_record record = {
        .kind = KL_COUNTER,
        .op = (uint8_t)counter,
        .field_count = KL_COUNTER_FIELDS,
        .device = launch->record.device,
        .stack = launch->record.stack,
        .sequence = number,
    };
    memcpy(record.field, launch->record.field, sizeof(uint64_t) * KL_LAUNCH_FIELDS);
    record.field[KL_ARGUMENT_INDEX] = index;
    record.field[KL_COUNTER_VALUE] = value;
    record.ticks = kl_ticks();
    kl_stage(KL_LOSS_DRIVER_MEMORY, &record);
}

static void stage_arguments(const struct kl_launch *launch, uint32_t number, enum kl_counter kind)
{
    uint64_t addresses[KL_MAX_ADDRESSES];
    size_t count = kl_launch_addresses(launch, addresses);
    for (size_t index = 0; index < count; index++)
        stage(launch, number, kind, index, addresses[index]);
}

static void close_round(void)
{
    kl_perfmon_close_round();
    pthread_mutex_lock(&picker_lock);
    kl_picker_close_round();
    pthread_mutex_unlock(&picker_lock);
}

static void exclude(struct kl_candidate *configuration)
{
    pthread_mutex_lock(&picker_lock);
    configuration->is_excluded = true;
    pthread_mutex_unlock(&picker_lock);
}

/* Missing values are the only failure that one kernel may cause. The profiler is then restarted. */
static void fail(int result)
{
    kl_range_profiler_close();
    exclude(counters.held.configuration);
    if (result == KL_CUPTI_NOT_PERMITTED || result == KL_CUPTI_HARDWARE_BUSY ||
        ++counters.failures >= MAX_FAILURES || !counters.measurements)
        kl_perfmon_give_up(result);
}

static void open_round(const void *context, unsigned device)
{
    int result = kl_perfmon_open_round(context, device);
    if (result != 0) {
        kl_perfmon_give_up(result);
    } else if (!kl_perfmon_round_context()) {
        exclude(counters.held.configuration);
    } else {
        pthread_mutex_lock(&picker_lock);
        kl_picker_open_round(kl_range_profiler_groups(), device, now_ns());
        pthread_mutex_unlock(&picker_lock);
    }
}

/* Asks the picker again under the perfmon lock, since another thread may have taken the action
 * already, or the perfmon thread may have ended the round. */
static enum kl_action next_action(void)
{
    pthread_mutex_lock(&picker_lock);
    if (!kl_perfmon_round_context())
        kl_picker_close_round();
    counters.held.action = kl_picker_action(counters.held.configuration, now_ns());
    counters.held.group = kl_picker_group();
    pthread_mutex_unlock(&picker_lock);
    return atomic_load(&kl_counters_are_on) ? counters.held.action : KL_PASS;
}

/* The wait for the GPU to finish its queue costs the job nothing, and so is not counted. */
static bool await_idle(const void *context)
{
    uint64_t since_ns = now_ns();
    uint64_t since_ticks = kl_ticks();
    if (!kl_await_idle(context)) {
        kl_state_fact(
            KL_FACT_NOTE,
            "some kernels have no counters, since the GPU did not go idle before their launch");
        exclude(counters.held.configuration);
        return false;
    }
    counters.held.since_ns += now_ns() - since_ns;
    counters.held.since_ticks += kl_ticks() - since_ticks;
    return true;
}

static bool is_by_line(void)
{
    return kl_range_profiler_groups()->group[counters.held.group].is_by_line;
}

/* A kernel's lines are tried once, and a failure costs it nothing else. */
static bool begin_lines(const void *context, unsigned device)
{
    pthread_mutex_lock(&picker_lock);
    kl_picker_measured(counters.held.configuration, counters.held.group,
                       counters.held.configuration->ns, now_ns());
    pthread_mutex_unlock(&picker_lock);
    kl_range_profiler_close();
    return kl_source_lines_begin(context, device);
}

static bool begin(const struct kl_launch *launch)
{
    const void *context = kl_current_context();
    enum kl_action action = context ? next_action() : KL_PASS;
    if (action == KL_CLOSE_ROUND) {
        close_round();
        action = next_action();
    }
    if (action == KL_TRIAL_RUN && kl_kernel_waits(kl_ask_kernel_name(launch->function))) {
        exclude(counters.held.configuration);
        return false;
    }
    if (action == KL_PASS || !await_idle(context))
        return false;
    if (action == KL_OPEN_ROUND) {
        open_round(context, launch->record.device);
        action = next_action();
    }
    if (action == KL_TRIAL_RUN)
        return kl_trial_run_begin(launch->record.field[KL_STREAM]);
    if (action != KL_MEASURE || context != kl_perfmon_round_context())
        return false;
    if (is_by_line())
        return begin_lines(context, launch->record.device);
    int result = kl_range_profiler_begin(context, counters.held.group);
    if (result != 0)
        fail(result);
    return result == 0;
}

static void stop_if_spent(void)
{
    char note[160];
    if (counters.spent_ns < counters.budget_ns && counters.measurements < MAX_MEASUREMENTS)
        return;
    close_round();
    if (!atomic_exchange(&kl_counters_are_on, false))
        return;
    snprintf(note, sizeof note, "counters were read for %u launches, %s", counters.measurements,
             counters.spent_ns < counters.budget_ns
                 ? "the most that a trace keeps"
                 : "which used up the time allowed; raise KERNALIN_COUNTER_SECONDS for more");
    kl_state_fact(KL_FACT_NOTE, note);
}

static void end(void)
{
    struct kl_record record = {.kind = KL_MARK, .op = KL_MARK_HOLD, .device = KL_NO_DEVICE};
    counters.spent_ns += now_ns() - counters.held.since_ns;
    stop_if_spent();
    record.ticks = kl_ticks();
    record.duration = record.ticks - counters.held.since_ticks;
    kl_stage(KL_LOSS_CALLS, &record);
    kl_gate_open(&kl_work_gate);
    int cancel_state = counters.held.cancel_state;
    kl_perfmon_leave();
    kl_restore_cancellation(&cancel_state);
}

bool kl_counters_hold(const struct kl_launch *launch)
{
    uint32_t measured = kl_self.measured_launch;
    kl_self.measured_launch = 0;
    if (kl_capture_is_open() || launch->record.device == KL_NO_DEVICE)
        return false;
    if (measured && (uint32_t)launch->record.field[KL_LAUNCH_KERNEL])
        stage_arguments(launch, measured, KL_NEXT_ARGUMENT);
    pthread_mutex_lock(&picker_lock);
    struct kl_candidate *configuration = kl_picker_count(&launch->record);
    enum kl_action action = kl_picker_action(configuration, now_ns());
    pthread_mutex_unlock(&picker_lock);
    if (action == KL_PASS || !kl_perfmon_enter())
        return false;
    counters.held.cancel_state = kl_disable_cancellation();
    counters.held.configuration = configuration;
    counters.held.since_ns = now_ns();
    counters.held.since_ticks = kl_ticks();
    if (kl_hold_work() && begin(launch))
        return true;
    end();
    return false;
}

static void end_trial_run(const struct kl_launch *launch, bool has_run)
{
    double ns = kl_trial_run_end(launch->record.field[KL_STREAM]);
    if (ns <= 0)
        kl_state_fact(
            KL_FACT_NOTE,
            "some kernels have no counters, since their trial run did not finish within a second");
    bool has_line_table = has_run && kl_cubins_name(kl_ask_kernel_name(launch->function));
    pthread_mutex_lock(&picker_lock);
    counters.held.configuration->has_line_table = has_line_table;
    counters.held.configuration->is_excluded = ns <= 0 || !has_run;
    kl_picker_timed(counters.held.configuration, ns);
    pthread_mutex_unlock(&picker_lock);
}

static bool rules_out_patching(unsigned counter, double value)
{
    return (counter == KL_TENSOR_SHARE && value > MOST_PATCHED_TENSOR_SHARE) ||
           (counter == KL_COUNTER_NS &&
            PATCHED_SLOWDOWN * value + (double)counters.spent_ns > (double)counters.budget_ns);
}

static void keep(const struct kl_launch *measured, const double *values)
{
    const struct kl_metric_group *group = &kl_range_profiler_groups()->group[counters.held.group];
    struct kl_candidate *configuration = counters.held.configuration;
    struct kl_launch launch = *measured;
    bool skips_patching = false;
    counters.failures = 0;
    counters.measurements++;
    launch.record.stack = kl_site_or_native();
    if (counters.held.group == 0 && !configuration->measured[0]) {
        stage_arguments(&launch, counters.measurements, KL_ARGUMENT);
        kl_self.measured_launch = counters.measurements;
    }
    for (size_t index = 0; index < group->count; index++) {
        uint64_t bits = 0;
        memcpy(&bits, &values[index], sizeof bits);
        if (isfinite(values[index]))
            stage(&launch, counters.measurements, group->counter[index], 0, bits);
        skips_patching |= rules_out_patching(group->counter[index], values[index]);
    }
    pthread_mutex_lock(&picker_lock);
    kl_picker_measured(configuration, counters.held.group,
                       group->patches ? configuration->ns : values[0], now_ns());
    if (skips_patching)
        kl_picker_skip_patching(configuration);
    pthread_mutex_unlock(&picker_lock);
}

static void end_measurement(const struct kl_launch *launch, bool has_run)
{
    double values[KL_MAX_GROUP_METRICS] = {0};
    int result = kl_range_profiler_end(values);
    if (!has_run)
        kl_range_profiler_close();
    else if (result != 0)
        fail(result);
    else
        keep(launch, values);
}

static void end_lines(const struct kl_launch *measured, bool has_run)
{
    uint64_t lines[KL_LINE_CAUSES][KL_LINES_PER_CAUSE] = {0};
    struct kl_launch launch = *measured;
    const void *context = kl_perfmon_round_context();
    kl_source_lines_end(context, launch.record.device,
                        has_run && kl_await_idle(context) ? lines : NULL);
    counters.measurements++;
    launch.record.stack = kl_site_or_native();
    for (unsigned cause = 0; cause < KL_LINE_CAUSES; cause++) {
        for (size_t rank = 0; rank < KL_LINES_PER_CAUSE && lines[cause][rank]; rank++)
            stage(&launch, counters.measurements, KL_SOURCE_LINE + cause, rank, lines[cause][rank]);
    }
}

void kl_counters_release(const struct kl_launch *launch, bool has_run)
{
    if (counters.held.action == KL_TRIAL_RUN)
        end_trial_run(launch, has_run);
    else
        (is_by_line() ? end_lines : end_measurement)(launch, has_run);
    end();
}
