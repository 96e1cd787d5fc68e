/* Each module's call begins by asking a built-in function whether torch.jit is tracing. That is
 * the one place where C code runs with the GIL and a module at hand, so we wrap the function. Its
 * address is part of its hash, so that is done once, before any dict can hold it. */
#include "injector/torch/windows/python_calls.h"

#include <dlfcn.h>

#include "injector/settings/python_modules.h"
#include "injector/torch/windows/module_tree.h"
#include "injector/torch/windows/python_objects.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_hash.h"
#include "libkernalin/symbols.h"
#include "libkernalin/window.h"

enum {
    FUNCTION_DEFINITION = 16, /* in a built-in function: its PyMethodDef */
    OPTIMIZER_DEPTH = 4,      /* the frames from the operator out to step()'s wrapper, at most */
};

/* Any of Python's calling conventions fits these words. */
typedef void *(*builtin)(void *self, void *a, void *b, void *c);

struct builtin_definition {
    const char *name;
    builtin function;
};

KL_HOT_DATA static builtin original_state_query;
KL_HOT_DATA static builtin original_flag_query;

/* Set once a call's frame has been seen to hold its module where the layout says. */
static _Atomic bool trusts_arguments;

static const char *caller_of(const struct kl_python_layout *layout, const char *frame)
{
    return kl_pointer_at(frame, layout->previous);
}

static bool calls_module(const struct kl_python_layout *layout, const char *frame)
{
    const void *code = kl_module_call_code();
    return code && kl_python_code_of(layout, frame) == code;
}

static const char *module_called_in(const struct kl_python_layout *layout, const char *frame)
{
    bool is_packed = false;
    return kl_python_first_argument(layout, frame, &is_packed);
}

uint32_t kl_running_module(void)
{
    const char *frame = trusts_arguments ? kl_python_top() : NULL;
    const struct kl_python_layout *layout = frame ? kl_python_build().layout : NULL;
    uint32_t id = 0;
    for (unsigned depth = 0; frame && !id && depth < KL_MAX_PYTHON_FRAMES; depth++) {
        const char *module = calls_module(layout, frame) ? module_called_in(layout, frame) : NULL;
        id = module ? kl_module_id(module) : 0;
        frame = caller_of(layout, frame);
    }
    return id;
}

/* The root is the outermost module that any method is running on, since a job may call forward(),
 * generate() or training_step() directly. */
static void list_running_modules(const char *frame)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    void *root = NULL;
    void *outermost_called = NULL;
    unsigned calls = 0;
    for (unsigned depth = 0; frame && depth < KL_MAX_PYTHON_FRAMES; depth++) {
        bool is_call = calls_module(layout, frame);
        if (is_call && !trusts_arguments && kl_is_readable(module_called_in(layout, frame)))
            trusts_arguments = kl_is_instance(module_called_in(layout, frame), KL_CLASS_MODULE);
        void *self = trusts_arguments ? kl_self_of(frame) : NULL;
        if (kl_is_instance(self, KL_CLASS_MODULE)) {
            root = self;
            outermost_called = is_call ? self : outermost_called;
            calls += is_call;
        }
        frame = caller_of(layout, frame);
    }
    if (!outermost_called)
        return;
    kl_list_modules(root, calls == 1);
    kl_list_modules(outermost_called, calls == 1);
}

/* A layer that backward runs again would pass for a root. */
static __attribute__((cold, noinline)) void note_module_call(void)
{
    int saved_errno = errno;
    if (kl_session() == KL_SESSION_RECORDING && !kl_self.busy && !kl_self.backward.stack_marker &&
        kl_python_objects_are_readable()) {
        uint64_t since_ticks = kl_ticks();
        list_running_modules(kl_python_top());
        kl_window_spend(1);
        kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    }
    errno = saved_errno;
}

KL_HOT_CODE static void *query_state(void *self, void *a, void *b, void *c)
{
    if (kl_window_is_open())
        note_module_call();
    return original_state_query(self, a, b, c);
}

KL_HOT_CODE static void *query_flag(void *self, void *a, void *b, void *c)
{
    if (kl_window_is_open())
        note_module_call();
    return original_flag_query(self, a, b, c);
}

/* The type is the second word only with the usual object header. pybind11 keeps a definition on
 * the heap; one inside a library might be read-only. */
static void wrap(void *functions, const char *name, builtin wrapper, builtin *original)
{
    void *(*item)(void *, const char *) = kl_symbol_in(RTLD_DEFAULT, "PyDict_GetItemString");
    const char *function = item && !*original ? item(functions, name) : NULL;
    struct dl_phdr_info library;
    if (!function ||
        kl_pointer_at(function, KL_PY_TYPE) != kl_symbol_in(RTLD_DEFAULT, "PyCFunction_Type"))
        return;
    struct builtin_definition *definition = (void *)kl_pointer_at(function, FUNCTION_DEFINITION);
    if (kl_module_of(definition, &library))
        return;
    *original = definition->function;
    definition->function = wrapper;
}

void kl_wrap_module_calls(void)
{
    void *(*dict_of)(void *) = kl_symbol_in(RTLD_DEFAULT, "PyModule_GetDict");
    const char *module = dict_of ? kl_imported_module("torch._C") : NULL;
    if (!module || kl_pointer_at(module, KL_PY_TYPE) != kl_symbol_in(RTLD_DEFAULT, "PyModule_Type"))
        return;
    wrap(dict_of((void *)module), "_get_tracing_state", query_state, &original_state_query);
    wrap(dict_of((void *)module), "_is_tracing", query_flag, &original_flag_query); /* from 2.15 */
}

/* Frames other than a module call's are not checked first, so `self` is tested before it is read.
 */
static void list_stepping_optimizer(const char *frame)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    for (unsigned depth = 0; frame && depth < OPTIMIZER_DEPTH; frame = caller_of(layout, frame)) {
        depth += kl_python_code_of(layout, frame) != NULL;
        if (!trusts_arguments && !kl_is_readable(module_called_in(layout, frame)))
            continue;
        void *self = kl_self_of(frame);
        if (kl_is_instance(self, KL_CLASS_OPTIMIZER)) {
            kl_list_optimizer(self);
            return;
        }
    }
}

void kl_note_optimizer_step(void)
{
    int saved_errno = errno;
    int held = kl_take_gil();
    if (held >= 0 && kl_python_objects_are_readable()) {
        uint64_t since_ticks = kl_ticks();
        list_stepping_optimizer(kl_python_top());
        kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    }
    kl_release_gil(held);
    errno = saved_errno;
}
