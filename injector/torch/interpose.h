/* Exporting PyTorch's own C++ functions under their mangled names.
 *
 * A wrapper has no clean-up for an exception to run: that would tie us to one unwinder, and the
 * host may use another. So a wrapper holds nothing while it forwards. */
#ifndef KL_TORCH_INTERPOSE_H
#define KL_TORCH_INTERPOSE_H

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

#include "injector/export.h"
#include "injector/torch/returned_object.h"
#include "libkernalin/hot.h"
#include "libkernalin/symbols.h"

/* The caller was linked against a definition, so there is one to find. */
static __attribute__((cold, noinline, unused)) void *
kl_find_original(_Atomic(void *) *original, const char *library, const char *symbol)
{
    int saved_errno = errno;
    void *function = kl_symbol_behind(library, symbol);
    atomic_store_explicit(original, function, memory_order_relaxed);
    errno = saved_errno;
    return function;
}

#define KL_FIND_ORIGINAL(library, symbol, name)                              \
    static inline void *name##_original(void)                                \
    {                                                                        \
        KL_HOT_DATA static _Atomic(void *) original;                         \
        void *known = atomic_load_explicit(&original, memory_order_relaxed); \
        return known ? known : kl_find_original(&original, library, symbol); \
    }

/* Begins the definition of `name`, exported as `symbol`. KL_ORIGINAL(name) is what it replaces. */
#define KL_INTERPOSE(library, symbol, result, name, parameters) \
    KL_FIND_ORIGINAL(library, symbol, name)                     \
    KL_EXPORT result name parameters __asm__(symbol);           \
    result name parameters

#define KL_ORIGINAL(name) ((__typeof__(&(name)))name##_original())

/* The same two, for a function that returns an object. */
#define KL_INTERPOSE_FOR_OBJECT(library, symbol, placement, name, ...) \
    KL_FIND_ORIGINAL(library, symbol, name)                            \
    KL_RETURNS_OBJECT(symbol, KL_EXPORT, placement, name, __VA_ARGS__)

#define KL_CALL_ORIGINAL(name, ...) KL_CALL_FOR_OBJECT(name, name##_original(), __VA_ARGS__)

#define KL_STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

/* In both of libstdc++'s ABIs a string begins with the address of its characters. */
struct kl_std_string {
    const char *text;
};

#endif
