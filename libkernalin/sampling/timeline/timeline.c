#include "libkernalin/sampling/timeline/timeline.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/fault_guard.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/sampling/driver_state.h"
#include "libkernalin/sampling/gate.h"
#include "libkernalin/sampling/nvml/sampler.h"
#include "libkernalin/sampling/other_tools.h"
#include "libkernalin/sampling/timeline/activity.h"
#include "libkernalin/sampling/timing/timing.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"

#define DRAIN_PERIOD_NS (10 * KL_MS)
#define FLUSH_PERIOD_NS (100 * KL_MS)
/* After timeline mode ends, the time for the GPU to finish what was launched before. */
#define LINGER_NS (1 * KL_SECOND)
/* A CUPTI that hangs must not hang the host with it. */
#define LOCK_WAIT_NS (10 * KL_SECOND)
#define GRAPH_WAIT_NS (200 * KL_MS)
#define RETRY_NS (1 * KL_SECOND)
#define FOR_GOOD UINT64_MAX

enum {
    CALLBACK_IDS = 2048 /* more than the driver has functions */
};

static const int kinds[] = {KL_CUPTI_KERNEL, KL_CUPTI_COPY, KL_CUPTI_MEMSET, KL_CUPTI_PEER_COPY};

static struct {
    _Atomic bool is_set;
    _Atomic bool is_engaged; /* from a start being tried until its thread has ended */
    _Atomic uint64_t request;
    _Atomic uint64_t length_ns;
    kl_module_observer *on_module;

    /* Under the lock. */
    struct kl_cupti cupti;
    void *subscriber;
    bool is_on;
    bool is_paused;
    bool is_retrying; /* a stop has to be tried again */
    bool has_buffers; /* CUPTI still hands them to us */
    bool is_exiting;
    uint64_t until_ns;
} timeline;

/* These outlive a fork, as CUPTI's own state does. */
static _Atomic bool is_taken;
static _Atomic bool was_attached;

/* Lock order: this, then the dictionary's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool enter(void)
{
    struct timespec deadline = kl_deadline(CLOCK_REALTIME, LOCK_WAIT_NS);
    kl_self.calls_cupti = pthread_mutex_timedlock(&lock, &deadline) == 0;
    return kl_self.calls_cupti;
}

static void leave(void)
{
    kl_self.calls_cupti = false;
    pthread_mutex_unlock(&lock);
}

static void answer(uint64_t request, enum kl_answer result)
{
    if (!request)
        return;
    kl_fault_guard_enter();
    atomic_store(&kl_file.header->commands.answer, (request >> 32) << 32 | result);
}

static void mark(enum kl_mark_op op, const char *why)
{
    struct kl_record record = {
        .kind = KL_MARK,
        .op = op,
        .field_count = KL_VALUE_FIELDS,
        .device = KL_NO_DEVICE,
        .field[KL_VALUE] = why ? kl_string_id(why) : 0,
    };
    record.ticks = kl_ticks();
    kl_stage(KL_LOSS_CALLS, &record);
}

/* Runs inside the driver, under the hook that is recording the same call. */
static void on_callback(void *user, int domain, uint32_t id, const void *data)
{
    (void)user;
    if (domain == KL_CUPTI_DRIVER_DOMAIN)
        kl_self.correlation = ((const struct kl_cupti_call *)data)->correlation;
    else if (domain == KL_CUPTI_RESOURCE_DOMAIN && id == KL_CUPTI_MODULE_LOADED)
        timeline.on_module(((const struct kl_cupti_resource *)data)->module);
}

static void enable_callbacks(void)
{
    static const char *const prefixes[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
    for (uint32_t id = 1; id < CALLBACK_IDS; id++) {
        const char *name = NULL;
        if (timeline.cupti.callback_name(KL_CUPTI_DRIVER_DOMAIN, id, &name) != 0 || !name)
            continue;
        for (size_t index = 0; index < sizeof prefixes / sizeof *prefixes; index++) {
            if (strncmp(name, prefixes[index], strlen(prefixes[index])) == 0)
                timeline.cupti.enable_callback(1, timeline.subscriber, KL_CUPTI_DRIVER_DOMAIN, id);
        }
    }
    if (timeline.on_module)
        timeline.cupti.enable_callback(1, timeline.subscriber, KL_CUPTI_RESOURCE_DOMAIN,
                                       KL_CUPTI_MODULE_LOADED);
}

static bool enable_records(void)
{
    bool enabled = true;
    for (size_t index = 0; enabled && index < sizeof kinds / sizeof *kinds; index++)
        enabled = timeline.cupti.enable(kinds[index]) == 0;
    return enabled;
}

/* Before CUDA 13.0.1, CUPTI deadlocks if its records are disabled while another thread launches a
 * graph. False if such a call does not return in time. */
static bool hold_graphs(void)
{
    return kl_gate_close(&kl_graph_gate, GRAPH_WAIT_NS);
}

/* Only while graph calls are held at their gate. */
static void disable_records(void)
{
    for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++)
        timeline.cupti.disable(kinds[index]);
}

static void detach(bool holds_graphs)
{
    if (holds_graphs)
        disable_records();
    timeline.cupti.unsubscribe(timeline.subscriber);
    kl_gate_open(&kl_graph_gate);
}

/* The subscription comes first: its failure is how CUPTI says that another tool is attached. */
static enum kl_answer attach(void)
{
    const struct kl_cupti *cupti = &timeline.cupti;
    if (!kl_activity_open())
        return KL_ANSWER_FAILED;
    int result = cupti->subscribe(&timeline.subscriber, on_callback, NULL);
    if (result != 0)
        return result == KL_CUPTI_HAS_SUBSCRIBER ? KL_ANSWER_TAKEN : KL_ANSWER_FAILED;
    enable_callbacks();
    timeline.has_buffers = cupti->register_buffers(kl_activity_request, kl_activity_complete) == 0;
    if (!timeline.has_buffers || !enable_records()) {
        detach(hold_graphs());
        return KL_ANSWER_FAILED;
    }
    uint32_t version = 0;
    char text[16];
    cupti->version(&version);
    snprintf(text, sizeof text, "%u", version);
    kl_state_fact(KL_FACT_CUPTI_VERSION, text);
    return KL_ANSWER_STARTED;
}

/* `why` is NULL where nothing may be staged. A stop that cannot wait may leave the records on. */
static void stop(const char *why, bool can_wait)
{
    if (!timeline.is_on)
        return;
    bool holds_graphs = hold_graphs();
    timeline.is_retrying = !holds_graphs && can_wait;
    if (timeline.is_retrying) {
        timeline.until_ns = kl_clock_ns(CLOCK_MONOTONIC) + RETRY_NS;
        return;
    }
    if (why)
        mark(KL_MARK_TIMELINE_END, why);
    detach(holds_graphs);
    timeline.is_on = false;
    timeline.until_ns = kl_clock_ns(CLOCK_MONOTONIC) + LINGER_NS;
    kl_timing_pause(false);
}

/* On the host's thread. Returns whether there was anything to stop. */
static bool hand_over(const char *why)
{
    KL_DEFER_CANCELLATION();
    int saved_errno = errno;
    bool was_busy = kl_self.busy;
    bool may_stage = !was_busy && kl_session() == KL_SESSION_RECORDING;
    bool was_on = timeline.is_on;
    kl_self.busy = true;
    stop(may_stage ? why : NULL, false);
    if (timeline.has_buffers)
        timeline.cupti.flush(KL_CUPTI_FLUSH_FORCED);
    if (timeline.has_buffers && may_stage)
        kl_activity_drain(&timeline.cupti);
    timeline.has_buffers = false;
    kl_self.busy = was_busy;
    errno = saved_errno;
    return was_on && may_stage;
}

/* Registered after the driver's own exit handlers, so that this runs before them. */
static void finish(void)
{
    if (!kl_file_is_mine() || kl_self.calls_cupti || !enter())
        return;
    timeline.is_exiting = true;
    hand_over("exit");
    leave();
}

void kl_timeline_yield(void)
{
    if (kl_self.calls_cupti || kl_self.holds_perfmon)
        return;
    atomic_store(&is_taken, true);
    if (!(atomic_load(&timeline.is_engaged) || atomic_load(&was_attached)) || !enter())
        return;
    int saved_errno = 0;
    if (hand_over("another tool") && kl_enter(&saved_errno)) {
        kl_state_fact(KL_FACT_NOTE, "timeline mode ended when another tool asked for CUPTI, so GPU "
                                    "times are estimates from there on");
        kl_leave(saved_errno);
    }
    leave();
}

static enum kl_answer start_without_nvml(void)
{
    struct kl_cupti cupti;
    if (atomic_load(&is_taken) || kl_has_injected_tool())
        return KL_ANSWER_TAKEN;
    if (!kl_cupti_load(&cupti))
        return KL_ANSWER_NO_LIBRARY;
    if (!enter())
        return KL_ANSWER_FAILED;
    timeline.cupti = cupti;
    enum kl_answer result =
        atomic_load(&is_taken) || timeline.is_exiting ? KL_ANSWER_TAKEN : attach();
    if (result == KL_ANSWER_STARTED) {
        uint64_t length_ns = atomic_load(&timeline.length_ns);
        timeline.is_on = true;
        timeline.until_ns =
            length_ns == FOR_GOOD ? FOR_GOOD : kl_clock_ns(CLOCK_MONOTONIC) + length_ns;
        kl_timing_pause(true);
        mark(KL_MARK_TIMELINE_BEGIN, NULL);
        if (!atomic_exchange(&was_attached, true))
            atexit(finish);
    }
    leave();
    return result;
}

static enum kl_answer start(void)
{
    enum kl_answer result = kl_sampler_pause() ? start_without_nvml() : KL_ANSWER_FAILED;
    kl_sampler_resume();
    return result;
}

/* Nothing is asked of CUPTI while a capture is open. Returns whether there is more to do. */
static bool poll_once(uint64_t *flushed_ns)
{
    uint64_t now_ns = kl_clock_ns(CLOCK_MONOTONIC);
    if (!timeline.has_buffers)
        return false;
    bool is_over = kl_session() != KL_SESSION_RECORDING && !timeline.is_retrying;
    bool is_due = now_ns >= timeline.until_ns || is_over;
    bool ends = is_due && !timeline.is_on;
    if (!kl_capture_is_open() && !timeline.is_paused) {
        if (is_due)
            stop("its time was up", true);
        if (ends || now_ns - *flushed_ns >= FLUSH_PERIOD_NS) {
            timeline.cupti.flush(0);
            *flushed_ns = now_ns;
        }
    }
    kl_activity_drain(&timeline.cupti);
    return !ends || kl_capture_is_open();
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = DRAIN_PERIOD_NS}, NULL);
}

/* For a `kernalin timeline` request this thread also starts CUPTI, which is too slow for the
 * compressor. */
static void *run(void *unused)
{
    uint64_t request = atomic_load(&timeline.request);
    enum kl_answer result = KL_ANSWER_STARTED;
    kl_self.busy = true;
    kl_relax_capture_mode();
    if (atomic_load(&timeline.length_ns) != FOR_GOOD) {
        while (kl_capture_is_open())
            pause_briefly();
        result = start();
        answer(request, result);
    }
    uint64_t flushed_ns = 0;
    for (bool going = result == KL_ANSWER_STARTED; going;) {
        pause_briefly();
        if (enter()) {
            going = poll_once(&flushed_ns);
            leave();
        }
    }
    atomic_store(&timeline.is_engaged, false);
    if (result == KL_ANSWER_STARTED)
        answer(request, atomic_load(&is_taken) ? KL_ANSWER_TAKEN : KL_ANSWER_FINISHED);
    return unused;
}

void kl_timeline_open(bool wanted)
{
    atomic_store(&timeline.is_set, wanted);
}

void kl_timeline_observe_modules(kl_module_observer *on_module)
{
    timeline.on_module = on_module;
}

static const char *failure_text(enum kl_answer result)
{
    if (result == KL_ANSWER_TAKEN)
        return "no timeline mode: another tool is using CUPTI; run the job without that tool";
    if (result == KL_ANSWER_NO_LIBRARY)
        return "no timeline mode: no libcupti of CUDA 12 or later was found; add its folder to "
               "LD_LIBRARY_PATH";
    return "no timeline mode: CUPTI did not start; libcupti must not be newer than the driver";
}

void kl_timeline_start_if_set(void)
{
    if (!atomic_exchange(&timeline.is_set, false) || atomic_exchange(&timeline.is_engaged, true))
        return;
    atomic_store(&timeline.length_ns, FOR_GOOD);
    enum kl_answer result = start();
    if (result == KL_ANSWER_STARTED && kl_spawn("kernalin-cupti", run))
        return;
    if (result == KL_ANSWER_STARTED && enter()) {
        stop("no thread", false);
        leave();
    }
    atomic_store(&timeline.is_engaged, false);
    kl_say("%s. Recording in flight mode", failure_text(result));
    kl_state_fact(KL_FACT_NOTE, failure_text(result));
}

bool kl_timeline_is_on(void)
{
    return atomic_load(&timeline.is_engaged);
}

void kl_timeline_pause(bool paused)
{
    if (!enter())
        return;
    if (timeline.is_on && !paused) {
        enable_records();
    } else if (timeline.is_on && hold_graphs()) {
        disable_records();
        kl_gate_open(&kl_graph_gate);
    }
    if (paused && timeline.has_buffers)
        timeline.cupti.flush(0);
    timeline.is_paused = paused;
    leave();
}

void kl_timeline_take_request(void)
{
    static uint64_t seen;
    uint64_t request = kl_file_request();
    if (!request || request == seen)
        return;
    seen = request;
    if (!kl_file_is_private()) {
        answer(request, KL_ANSWER_NOT_PRIVATE);
    } else if (atomic_exchange(&timeline.is_engaged, true)) {
        answer(request, KL_ANSWER_ALREADY_ON);
    } else {
        atomic_store(&timeline.request, request);
        atomic_store(&timeline.length_ns, (uint32_t)request * KL_MS);
        if (kl_spawn("kernalin-cupti", run))
            return;
        atomic_store(&timeline.is_engaged, false);
        answer(request, KL_ANSWER_FAILED);
    }
}

void kl_timeline_forget(void)
{
    memset(&timeline, 0, sizeof timeline);
    kl_gate_forget(&kl_graph_gate);
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (atomic_load(&was_attached))
        atomic_store(&is_taken, true);
}
