#include "injector/cuda/hook.h"

#define KL_ROW(symbol, per_thread, api, since, arity, wrapper, ...) \
    extern const struct kl_wrapper kl_wrap_##wrapper;
#include "injector/cuda/hooks.def"
#undef KL_ROW

#define KL_ROW(symbol, per_thread, api, since, arity, wrapper, ...) \
    {#symbol, #api, &kl_wrap_##wrapper, since, per_thread, arity, __VA_ARGS__},
const struct kl_hook kl_hooks[KL_HOOK_COUNT] = {
#include "injector/cuda/hooks.def"
};
