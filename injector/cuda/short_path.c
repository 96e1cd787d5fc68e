/* The path of nearly every call: a launch of a known kernel, in flight or timeline mode, that is
 * neither timed nor an operator's in a window. It gives the record that dispatch.c would, with far
 * less code for the CPU to fetch. */
#include "injector/cuda/short_path.h"

#include "injector/cuda/dispatch.h"
#include "injector/cuda/driver.h"
#include "injector/cuda/errors.h"
#include "injector/cuda/kernels.h"
#include "injector/cuda/routes.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/hot.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/counters/counters.h"
#include "libkernalin/sampling/progress/marks.h"
#include "libkernalin/sampling/timing/timing.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/site.h"

enum {
    LAUNCH_BYTES = KL_RECORD_HEAD_BYTES + KL_LAUNCH_FIELDS * sizeof(uint64_t),
    TRIALS = 8,
    CALLS_A_TRIAL = 32,
};

typedef int (*launch_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                               uint64_t, uint64_t, uint64_t, uint64_t);

int kl_enter_route(unsigned index, uint64_t *word, const uint64_t *on_stack); /* from the stubs */

#define ARGUMENT(index) \
    ((index) < KL_REGISTER_ARGUMENTS ? word[index] : on_stack[(index)-KL_REGISTER_ARGUMENTS])

/* cuLaunchKernelEx ignores the words that it does not take, and they are the caller's stack. */
static inline __attribute__((no_sanitize("address"))) int
forward(launch_function real, const uint64_t *word, const uint64_t *on_stack)
{
    return real(word[0], word[1], word[2], word[3], word[4], word[5], ARGUMENT(6), ARGUMENT(7),
                ARGUMENT(8), ARGUMENT(9), ARGUMENT(10));
}

/* Returns the kernel's handle, or 0. */
static inline uint64_t read_arguments(const struct kl_route *route, const uint64_t *word,
                                      const uint64_t *on_stack, struct kl_record *record)
{
    uint64_t handle = word[0];
    struct kl_cu_launch_config config;
    if (__builtin_expect(route->op == KL_LAUNCH_PLAIN, 1)) {
        config = (struct kl_cu_launch_config){
            .grid = {(uint32_t)word[1], (uint32_t)word[2], (uint32_t)word[3]},
            .block = {(uint32_t)word[4], (uint32_t)word[5], (uint32_t)ARGUMENT(6)},
            .shared_bytes = (uint32_t)ARGUMENT(7),
            .stream = ARGUMENT(8),
        };
    } else if (word[0]) {
        config = *(const struct kl_cu_launch_config *)word[0];
        handle = word[1];
    } else {
        return 0;
    }
    record->field[KL_STREAM] = kl_stream_in_record(config.stream, route->per_thread);
    kl_describe_launch(record, 0, &config);
    return handle;
}

/* False, with nothing changed that matters, if the launch needs dispatch.c after all. */
static inline bool describe(const struct kl_route *route, const uint64_t *word,
                            const uint64_t *on_stack, struct kl_record *record)
{
    uint32_t kernel = 0;
    uint64_t handle = read_arguments(route, word, on_stack, record);
    if (__builtin_expect(!handle || !kl_kernel_is_known(handle, &kernel) || !kernel, 0))
        return false;
    record->field[KL_LAUNCH_KERNEL] |= kernel;
    uint8_t device = kl_current_device();
    bool has_python = __builtin_expect(kl_python_is_readable(), 1);
    uint32_t stack = has_python ? kl_site_unless_shed() : 0;
    if (!kl_timing_passes_over(kl_sample_rate_launch_weight_us(record, stack)))
        return false;
    uint64_t *head = (uint64_t *)record;
    head[KL_WORD_OF(kind)] = KL_IN_WORD(kind, KL_LAUNCH) | KL_IN_WORD(op, route->op) |
                             KL_IN_WORD(field_count, KL_LAUNCH_FIELDS) | KL_IN_WORD(device, device);
    head[KL_WORD_OF(duration)] = 0;
    head[KL_WORD_OF(stack)] = KL_IN_WORD(stack, has_python ? stack : kl_site_unless_shed());
    return true;
}

static __attribute__((cold, noinline)) int finish_failed(struct kl_record *record, int result,
                                                         uint64_t end_ticks)
{
    record->result = kl_result_in_record(result);
    kl_stage_commit(record, end_ticks);
    kl_meter_end();
    kl_self.busy = false;
    kl_note_error(result, true);
    return result;
}

/* Nothing on this path changes errno. */
static inline int record_launch(unsigned index, launch_function real, uint64_t *word,
                                const uint64_t *on_stack)
{
    kl_self.busy = true;
    kl_meter_begin(KL_COST_CALLS);
    struct kl_record *record =
        kl_stage_has_room(KL_LOSS_CALLS, KL_LAUNCH_FIELDS) || kl_staging_make_room(LAUNCH_BYTES)
            ? kl_stage_next()
            : NULL;
    if (__builtin_expect(!record || !describe(&kl_routes[index], word, on_stack, record), 0)) {
        kl_meter_end();
        kl_self.busy = false;
        return kl_dispatch(index, word, on_stack);
    }
    kl_mark_if_due(record);
    uint64_t begin_ticks = record->ticks = kl_ticks();
    kl_stage_open();

    volatile uintptr_t stack_marker = ~(uintptr_t)&stack_marker;
    kl_self.stack_marker = &stack_marker;
    kl_meter_switch(KL_COST_PARTS);
    int result = forward(real, word, on_stack);
    kl_meter_switch(KL_COST_CALLS);
    kl_self.stack_marker = NULL;

    uint64_t end_ticks = kl_ticks();
    record->duration = end_ticks > begin_ticks ? end_ticks - begin_ticks : 0;
    ((uint64_t *)record)[KL_WORD_OF(sequence)] |= KL_IN_WORD(sequence, kl_self.correlation);
    kl_self.correlation = 0;
    if (__builtin_expect(result != 0, 0))
        return finish_failed(record, result, end_ticks);
    record->ticks = kl_stage_ticks(end_ticks);
    uint64_t parity = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < LAUNCH_BYTES / sizeof parity; at++)
        parity ^= ((const uint64_t *)record)[at];
    kl_stage_publish(record, LAUNCH_BYTES, parity);
    kl_meter_end();
    kl_self.busy = false;
    return 0;
}

KL_HOT_CODE int kl_enter_route(unsigned index, uint64_t *word, const uint64_t *on_stack)
{
    const struct kl_route *route = &kl_routes[index];
    launch_function real = atomic_load_explicit(&route->real, memory_order_acquire);
    if (__builtin_expect(!real || !route->has_short_path, 0))
        return kl_dispatch(index, word, on_stack);
    enum kl_session_state state = kl_session();
    if (__builtin_expect(state == KL_SESSION_OVER || index == KL_TRIAL_ROUTE, 0))
        return forward(real, word, on_stack);
    if (__builtin_expect(state != KL_SESSION_RECORDING || kl_self.busy || kl_self.operator_depth ||
                             kl_capture_is_open() ||
                             atomic_load_explicit(&kl_perfmon_is_running, memory_order_relaxed),
                         0))
        return kl_dispatch(index, word, on_stack);
    if (!kl_sheds(KL_SHED_WORK))
        return record_launch(index, real, word, on_stack);
    kl_count_shed_call(true);
    return kl_note_unrecorded(forward(real, word, on_stack));
}

static int launch_nothing(void)
{
    return 0;
}

static uint64_t least_ticks_of_calls(launch_function function)
{
    launch_function volatile call = function;
    uint64_t least = UINT64_MAX;
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        uint64_t since_ticks = kl_ticks_fenced();
        for (unsigned count = 0; count < CALLS_A_TRIAL; count++)
            call(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
        uint64_t ticks = kl_ticks_fenced() - since_ticks;
        least = ticks < least ? ticks : least;
    }
    return least;
}

void kl_measure_hook_entry(void)
{
    uint64_t hooked = least_ticks_of_calls(kl_route_for_trial(launch_nothing));
    uint64_t bare = least_ticks_of_calls((void *)launch_nothing);
    kl_cost_set_entry_ticks(hooked > bare ? (hooked - bare) / CALLS_A_TRIAL : 0);
}
