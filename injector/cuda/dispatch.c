/* Describe the call, show it as open, forward it, commit it. */
#include "injector/cuda/dispatch.h"

#include <signal.h>

#include "injector/cuda/capture.h"
#include "injector/cuda/driver.h"
#include "injector/cuda/errors.h"
#include "injector/cuda/routes.h"
#include "injector/settings/state.h"
#include "injector/torch/allocator.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/counters/counters.h"
#include "libkernalin/sampling/gate.h"
#include "libkernalin/sampling/progress/marks.h"
#include "libkernalin/sampling/timing/timing.h"
#include "libkernalin/session.h"

enum {
    SHORT_ARGUMENTS = 6
};

typedef int (*short_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
typedef int (*long_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                             uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* The callee ignores the words that it does not take. */
static inline int call_driver(const struct kl_call *call)
{
    const uint64_t *w = call->word;
    if (call->hook->arity <= SHORT_ARGUMENTS)
        return ((short_function)call->real)(w[0], w[1], w[2], w[3], w[4], w[5]);
    return ((long_function)call->real)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                       w[10], w[11], w[12], w[13]);
}

static __attribute__((noinline)) int forward_graph_call(const struct kl_call *call)
{
    if (kl_self.calls_cupti)
        return call_driver(call);
    kl_gate_enter(&kl_graph_gate);
    int result = call_driver(call);
    kl_gate_leave(&kl_graph_gate);
    return result;
}

int kl_forward(const struct kl_call *call)
{
    return call->hook->wrapper->kind == KL_GRAPH ? forward_graph_call(call) : call_driver(call);
}

static inline void describe(const struct kl_call *call, struct kl_record *record)
{
    const struct kl_hook *hook = call->hook;
    const struct kl_wrapper *wrapper = hook->wrapper;
    /* Every driver record has at least two fields, and a fixed size is cheaper than a call. */
    memset(record, 0, kl_record_bytes(KL_VALUE_FIELDS));
    for (unsigned field = KL_VALUE_FIELDS; field < wrapper->field_count; field++)
        ((volatile uint64_t *)record->field)[field] = 0;
    record->kind = wrapper->kind;
    record->op = hook->op;
    record->field_count = wrapper->field_count;
    record->device = kl_current_device();
    record->field[KL_STREAM] = kl_stream_of(call, kl_argument(call, hook->stream_argument));
    if (wrapper->before)
        wrapper->before(call, record);
    if (kl_capture_is_open() && record->field[KL_STREAM] != KL_LEGACY_STREAM)
        kl_mark_if_captured(call, record);
}

/* A narrow field that stays zero is not stored again: the seal reads whole words, and would stall.
 */
static inline void complete(const struct kl_call *call, struct kl_record *record, int result,
                            uint64_t end_ticks)
{
    if (result)
        record->result = kl_result_in_record(result);
    record->duration = end_ticks > record->ticks ? end_ticks - record->ticks : 0;
    if (call->hook->wrapper->after)
        call->hook->wrapper->after(call, record);
}

static inline __attribute__((always_inline)) int record_call(const struct kl_call *call)
{
    const struct kl_wrapper *wrapper = call->hook->wrapper;
    enum kl_cost_field part = wrapper->kind <= KL_SYNC ? KL_COST_CALLS : KL_COST_MEMORY;
    kl_meter_begin(part);
    int *error = &errno;
    int saved_errno = *error;
    struct kl_record dropped;
    struct kl_record *staged = kl_stage_reserve(wrapper->loss_cause, wrapper->field_count);
    struct kl_record *record = staged ? staged : &dropped;
    describe(call, record);
    bool is_work = kl_kind_is_work(wrapper->kind);
    if (kl_is_launch(wrapper->kind, record->op))
        kl_mark_if_due(record);
    struct kl_stopwatch *stopwatch = is_work && staged ? kl_timing_begin_if_due(record) : NULL;
    record->ticks = kl_ticks();
    if (staged)
        kl_stage_open();
    *error = saved_errno;

    volatile uintptr_t stack_marker = ~(uintptr_t)&stack_marker;
    kl_self.stack_marker = &stack_marker;
    kl_meter_switch(KL_COST_PARTS);
    int result = kl_forward(call);
    kl_meter_switch(part);
    kl_self.stack_marker = NULL;

    uint64_t end_ticks = kl_ticks();
    saved_errno = *error;
    complete(call, record, result, end_ticks);
    if (is_work && kl_self.correlation)
        record->sequence = kl_self.correlation;
    kl_self.correlation = 0;
    if (stopwatch)
        kl_timing_end(stopwatch, record);
    if (staged)
        kl_stage_commit(staged, end_ticks);
    if (stopwatch) {
        kl_timing_collect(stopwatch);
        kl_cost_slow_path(KL_COST_TIMING, end_ticks);
    }
    *error = saved_errno;
    kl_meter_end();
    return result;
}

/* Calls that build a graph happen only once, and so are always recorded. */
static inline bool is_shed(const struct kl_hook *hook)
{
    unsigned kind = hook->wrapper->kind;
    if (!kl_sheds(KL_SHED_WORK) || kl_capture_is_open())
        return false;
    if (kind == KL_SYNC)
        return kl_sheds(KL_SHED_WAITS) || hook->op == KL_SYNC_STREAM_WAIT;
    return kl_kind_is_work(kind) && (kind != KL_GRAPH || hook->op == KL_GRAPH_LAUNCH);
}

static bool describe_launch(const struct kl_call *call, struct kl_launch *launch)
{
    unsigned op = call->hook->op;
    if (call->hook->wrapper->kind != KL_LAUNCH || op > KL_LAUNCH_COOPERATIVE ||
        !atomic_load(&kl_counters_are_on))
        return false;
    describe(call, &launch->record);
    launch->function = call->word[op == KL_LAUNCH_EXTENDED];
    launch->parameters = kl_pointer(call, op == KL_LAUNCH_EXTENDED ? 2 : 9);
    launch->extra = op == KL_LAUNCH_COOPERATIVE ? NULL : kl_pointer(call, call->hook->arity - 1);
    return true;
}

/* In counters mode. */
static __attribute__((cold, noinline)) int record_gated_call(const struct kl_call *call)
{
    unsigned kind = call->hook->wrapper->kind;
    unsigned op = call->hook->op;
    int saved_errno = errno;
    struct kl_launch launch;
    bool is_held = describe_launch(call, &launch) && kl_counters_hold(&launch);
    bool is_gated = !is_held && (kl_kind_is_work(kind) || kind == KL_CONTEXT);
    if (kind == KL_CONTEXT && op != KL_CONTEXT_CREATE && op != KL_CONTEXT_RETAIN)
        kl_perfmon_release();
    if (kind <= KL_SYNC)
        kl_self.measured_launch = 0;
    bool holds_perfmon = kind == KL_GRAPH && op == KL_GRAPH_BEGIN_CAPTURE && kl_perfmon_enter();
    if (holds_perfmon)
        kl_perfmon_close_round();
    if (is_gated)
        kl_gate_enter(&kl_work_gate);
    errno = saved_errno;
    int result = record_call(call);
    saved_errno = errno;
    if (is_gated)
        kl_gate_leave(&kl_work_gate);
    if (holds_perfmon)
        kl_perfmon_leave();
    if (is_held)
        kl_counters_release(&launch, result == 0);
    errno = saved_errno;
    return result;
}

/* Releasing what a parent process left behind does not count as using CUDA, nor does a call that
 * finds CUDA unusable. */
static bool uses_cuda(const struct kl_hook *hook, int result)
{
    unsigned kind = hook->wrapper->kind;
    bool releases =
        kind == KL_DRIVER_FREE || (kind == KL_GRAPH && hook->op == KL_GRAPH_DESTROY) ||
        (kind == KL_CONTEXT && hook->op != KL_CONTEXT_CREATE && hook->op != KL_CONTEXT_RETAIN);
    return !releases && result != KL_CU_NOT_INITIALIZED && result != KL_CU_DEINITIALIZED &&
           result != KL_CU_STUB_LIBRARY && result != KL_CU_NO_DEVICE;
}

/* Only the result shows whether the process really uses CUDA, so this call is described after it.
 */
static __attribute__((cold, noinline)) int record_first_call(const struct kl_call *call)
{
    int saved_errno = errno;
    kl_clock_init();
    errno = saved_errno;
    uint64_t begin_ticks = kl_ticks();
    int result = kl_forward(call);
    uint64_t end_ticks = kl_ticks();
    saved_errno = errno;
    if (uses_cuda(call->hook, result) && kl_session_start()) {
        struct kl_record record;
        describe(call, &record);
        record.ticks = begin_ticks;
        complete(call, &record, result, end_ticks);
        record.ticks = end_ticks;
        kl_stage(call->hook->wrapper->loss_cause, &record);
        kl_slow_settings_announce();
        kl_allocator_announce_if_set_up();
    }
    errno = saved_errno;
    return result;
}

/* An exception or a longjmp may leave a hook without its returning, and the thread would then seem
 * busy for ever. A call that really is nested finds that hook's frame intact, and lies below that
 * frame or on a signal's stack. */
static __attribute__((cold, noinline, no_sanitize("address"))) bool is_nested(const void *here)
{
    const volatile uintptr_t *stack_marker = kl_self.stack_marker;
    int saved_errno = errno;
    stack_t signal_stack;
    bool was_left =
        stack_marker &&
        (!kl_is_readable((const void *)stack_marker) || *stack_marker != ~(uintptr_t)stack_marker ||
         ((uintptr_t)here >= (uintptr_t)stack_marker && sigaltstack(NULL, &signal_stack) == 0 &&
          !(signal_stack.ss_flags & SS_ONSTACK)));
    if (was_left)
        kl_self.stack_marker = NULL;
    errno = saved_errno;
    return !was_left;
}

__attribute__((noinline)) int kl_dispatch(unsigned route, uint64_t *word, const uint64_t *on_stack)
{
    void *real = atomic_load_explicit(&kl_routes[route].real, memory_order_acquire);
    if (__builtin_expect(!real, 0) && !(real = kl_route_bind(route)))
        return KL_CU_NOT_FOUND;
    struct kl_call call = {.hook = kl_routes[route].hook, .real = real, .word = word};
    for (unsigned index = KL_REGISTER_ARGUMENTS; index < call.hook->arity; index++)
        ((volatile uint64_t *)word)[index] = on_stack[index - KL_REGISTER_ARGUMENTS];
    if (call.hook->wrapper->instead)
        return kl_note_unrecorded(call.hook->wrapper->instead(&call));

    enum kl_session_state state = kl_session();
    if (state == KL_SESSION_OVER || (kl_self.busy && is_nested(on_stack)))
        return kl_forward(&call);
    if (state == KL_SESSION_RECORDING && is_shed(call.hook)) {
        kl_self.busy = false;
        kl_count_shed_call(call.hook->wrapper->kind <= KL_GRAPH);
        return kl_note_unrecorded(kl_forward(&call));
    }
    kl_self.busy = true;
    int result = 0;
    if (state != KL_SESSION_RECORDING)
        result = record_first_call(&call);
    else if (atomic_load_explicit(&kl_perfmon_is_running, memory_order_relaxed))
        result = record_gated_call(&call);
    else
        result = record_call(&call);
    kl_self.busy = false;
    if (__builtin_expect(result != 0, 0))
        kl_note_error(result, true);
    return result;
}
