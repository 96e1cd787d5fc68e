/* The structure of a training loop: backward passes, their nodes, optimizer steps and ranges. */
#include <string.h>

#include "injector/torch/anomaly_mode.h"
#include "injector/torch/forward.h"
#include "injector/torch/interpose.h"
#include "injector/torch/vtable.h"
#include "injector/torch/windows/operators.h"
#include "injector/torch/windows/python_calls.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/ring/header_stats.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/ranges.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/window.h"

#define LIBRARY "libtorch_cpu.so"
#define EXECUTE \
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEE"
#define ENTER "_ZN5torch8autograd8profiler25record_function_enter_newE"
#define STEP_PREFIX "Optimizer.step#"

enum {
    TASK_SLOTS = 256,
    MAX_MARKS_PER_STEP = 32,
    STEPS_PER_WINDOW = 1024, /* from the second, which is the first to find the optimizer's state */
};

/* A backward pass runs on other threads than the one that asked for it. Each word holds a graph
 * task's address and, below it, the stack of its backward() call. */
static _Atomic uint64_t task_stacks[TASK_SLOTS];

static struct {
    _Atomic bool after_backward;
    _Atomic bool opened_by_backward;
    _Atomic uint64_t opening_call;
    _Atomic uint64_t count;
    _Atomic uint32_t marks;       /* in this step so far */
    _Atomic uint32_t usual_marks; /* between two backward passes; 0 until that has been seen */
} step;

static _Atomic uint64_t *slot_of(const void *task)
{
    return &task_stacks[kl_hash_mix(kl_session_generation, (uintptr_t)task) % TASK_SLOTS];
}

static uint64_t tag_of(const void *task)
{
    return (uintptr_t)task >> 3 << KL_NAME_ID_BITS;
}

static void mark(enum kl_mark_op op, unsigned flags, uint32_t stack, uint32_t name)
{
    struct kl_record record = {
        .kind = KL_MARK,
        .op = op,
        .flags = (uint8_t)flags,
        .field_count = op == KL_MARK_OPTIMIZER ? KL_MARK_FIELDS : KL_VALUE_FIELDS,
        .device = KL_NO_DEVICE,
        .stack = stack,
        .ticks = kl_ticks(),
        .field[KL_VALUE] = name,
        .field[KL_MARK_STEP] = step.count,
    };
    kl_stage(KL_LOSS_CALLS, &record);
}

static void begin_backward(const void *const *task)
{
    int saved_errno = 0;
    kl_anomaly_mode_poll();
    if (kl_session() != KL_SESSION_RECORDING || !kl_enter(&saved_errno))
        return;
    uint32_t stack = kl_site();
    atomic_store(slot_of(*task), tag_of(*task) | stack);
    atomic_store(&step.after_backward, true);
    mark(KL_MARK_BACKWARD, 0, stack, 0);
    kl_leave(saved_errno);
}

#define INTERPOSE_EXECUTE(name, symbol)                                                     \
    KL_INTERPOSE_FOR_OBJECT(LIBRARY, symbol, , name, void *engine, const void *const *task, \
                            void *root, void *inputs)                                       \
    {                                                                                       \
        begin_backward(task);                                                               \
        return KL_CALL_ORIGINAL(name, engine, task, root, inputs);                          \
    }

INTERPOSE_EXECUTE(execute_shared, EXECUTE "S2_INS0_4NodeEEONS0_11InputBufferE")
INTERPOSE_EXECUTE(execute_intrusive,
                  EXECUTE "N3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_"
                          "null_typeIS9_EEEEONS0_11InputBufferE")

static void begin_node(const void *task, const void *node, volatile uint64_t *stack_marker)
{
    if (!node || kl_session() != KL_SESSION_RECORDING || kl_self.busy)
        return;
    kl_self.busy = true;
    kl_meter_begin(KL_COST_MEMORY);
    uint64_t held = atomic_load(slot_of(task));
    bool is_known = (held & ~(uint64_t)KL_MAX_NAME_ID) == tag_of(task);
    *stack_marker = kl_hash_mix((uintptr_t)node, (uintptr_t)stack_marker);
    kl_self.backward = (struct kl_backward_scope){
        .stack_marker = stack_marker,
        .stack_marker_value = *stack_marker,
        .node_vtable = *(const char *const *const *const *)node,
        .python_base = is_known ? kl_python_top() : NULL,
        .caller_stack = is_known ? held & KL_MAX_NAME_ID : 0,
        .forward_stack = kl_forward_stack_of(node),
    };
    struct kl_backward_scope *scope = &kl_self.backward;
    scope->hash =
        kl_hash_mix(kl_hash_mix(0, (uint64_t)scope->forward_stack << 32 | scope->caller_stack),
                    (uintptr_t)scope->node_vtable);
    kl_meter_end();
    kl_self.busy = false;
}

KL_INTERPOSE(LIBRARY,
             "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_"
             "4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE",
             KL_HOT_CODE void, evaluate,
             (void *engine, const void *const *task, const void *node, void *inputs, void *queue))
{
    volatile uint64_t stack_marker = 0;
    struct kl_backward_scope outer = kl_self.backward;
    begin_node(*task, node, &stack_marker);
    KL_ORIGINAL(evaluate)(engine, task, node, inputs, queue);
    kl_self.backward = outer;
}

/* Wrapped optimizers nest their marks, and several may follow one backward pass, even from one
 * line. So the first mark after a backward pass opens a step. Where no backward pass is seen, as
 * when a graph replays it, the same call opens the next step once a step's usual number of marks
 * has come. */
static bool opens_step(uint64_t call)
{
    bool by_backward = atomic_exchange(&step.after_backward, false);
    uint32_t enough = step.usual_marks;
    if (!enough)
        enough = step.opened_by_backward ? MAX_MARKS_PER_STEP : 1;
    if (!by_backward && step.marks &&
        step.marks < (call == step.opening_call ? enough : MAX_MARKS_PER_STEP)) {
        step.marks++;
        return false;
    }
    if (by_backward && step.opened_by_backward)
        step.usual_marks = step.marks;
    step.opened_by_backward = by_backward;
    step.opening_call = call;
    step.marks = 1;
    step.count++;
    kl_header_stats_note_step();
    return true;
}

static void mark_if_step(const char *name)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING ||
        strncmp(name, STEP_PREFIX, sizeof STEP_PREFIX - 1) != 0 || !kl_enter(&saved_errno))
        return;
    uint32_t stack = kl_site();
    uint32_t optimizer = kl_string_id(name + sizeof STEP_PREFIX - 1);
    bool opens = opens_step((uint64_t)stack << 32 | optimizer);
    mark(KL_MARK_OPTIMIZER, opens ? KL_OPENS_STEP : 0, stack, optimizer);
    if (opens && step.count % STEPS_PER_WINDOW == 2)
        kl_window_request();
    kl_leave(saved_errno);
    if (kl_window_is_open())
        kl_note_optimizer_step();
}

/* The result is a pointer to a small holder, with the RecordFunction inside it. */
#define INTERPOSE_ENTER(function, symbol)                                                  \
    KL_INTERPOSE_FOR_OBJECT(LIBRARY, symbol, , function, const struct kl_std_string *name, \
                            const void *arguments)                                         \
    {                                                                                      \
        mark_if_step(name->text);                                                          \
        void *returned = KL_CALL_ORIGINAL(function, name, arguments);                      \
        kl_range_begin(name->text, *(const uintptr_t *)KL_RESULT_ADDRESS);                 \
        return returned;                                                                   \
    }

INTERPOSE_ENTER(enter, ENTER "RK" KL_STD_STRING "RKSt8optionalIS7_E")
INTERPOSE_ENTER(enter_old_string, ENTER "RKSsRKSt8optionalISsE")
INTERPOSE_ENTER(enter_old_optional, ENTER "RKSsRKN3c108optionalISsEE")

KL_INTERPOSE(LIBRARY, "_ZN2at14RecordFunction3endEv", void, leave, (void *record_function))
{
    if (kl_self.range_depth)
        kl_range_end((uintptr_t)record_function);
    if (kl_self.operator_depth)
        kl_note_operator_end(record_function);
    KL_ORIGINAL(leave)(record_function);
}
