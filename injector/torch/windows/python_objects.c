#include "injector/torch/windows/python_objects.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "injector/settings/python_modules.h"
#include "libkernalin/host.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/symbols.h"

enum {
    TYPE_TRAVERSE = 184,
    CELL_CONTENTS = 16,
};

typedef int (*visitor)(void *referent, void *context);

static struct {
    int (*is_subtype)(const void *type, const void *base);
    void *(*attribute)(void *object, const char *name);
    void *(*dict_of)(void *object, void *unused);
    void *(*dict_item)(void *dict, const char *key);
    int (*dict_next)(void *dict, ptrdiff_t *position, void **key, void **value);
    void *(*list_item)(void *list, ptrdiff_t index);
    void *(*tuple_item)(void *tuple, ptrdiff_t index);
    long (*as_long)(void *integer, int *overflows);
    void (*drop)(void *object);
    void (*clear_error)(void);
    void (*release_gil)(int state);
    const void *class_of[KL_CLASSES];
} api;

static enum {
    UNTRIED,
    READABLE,
    UNREADABLE,
} state;

static _Atomic(const void *) call_code;

static bool find_functions(void)
{
    const struct {
        const char *name;
        void *slot;
    } symbols[] = {
        {"PyType_IsSubtype", (void *)&api.is_subtype},
        {"PyObject_GetAttrString", (void *)&api.attribute},
        {"PyObject_GenericGetDict", (void *)&api.dict_of},
        {"PyDict_GetItemString", (void *)&api.dict_item},
        {"PyDict_Next", (void *)&api.dict_next},
        {"PyList_GetItem", (void *)&api.list_item},
        {"PyTuple_GetItem", (void *)&api.tuple_item},
        {"PyLong_AsLongAndOverflow", (void *)&api.as_long},
        {"Py_DecRef", (void *)&api.drop},
        {"PyErr_Clear", (void *)&api.clear_error},
        {"PyDict_Type", (void *)&api.class_of[KL_CLASS_DICT]},
        {"PyList_Type", (void *)&api.class_of[KL_CLASS_LIST]},
        {"PyTuple_Type", (void *)&api.class_of[KL_CLASS_TUPLE]},
        {"PyUnicode_Type", (void *)&api.class_of[KL_CLASS_STRING]},
        {"PyLong_Type", (void *)&api.class_of[KL_CLASS_INTEGER]},
        {"PyCell_Type", (void *)&api.class_of[KL_CLASS_CELL]},
    };
    for (size_t index = 0; index < sizeof symbols / sizeof *symbols; index++) {
        void *found = kl_symbol_in(RTLD_DEFAULT, symbols[index].name);
        if (!found)
            return false;
        memcpy(symbols[index].slot, (const void *)&found, sizeof found);
    }
    return true;
}

/* The reference is never dropped. These are classes and code, which last anyway. */
static void *lasting_attribute(void *object, const char *name)
{
    void *found = object ? api.attribute(object, name) : NULL;
    if (object && !found)
        api.clear_error();
    return found;
}

static bool find_classes(void)
{
    void *module_class = lasting_attribute(kl_imported_module("torch.nn.modules.module"), "Module");
    api.class_of[KL_CLASS_MODULE] = module_class;
    api.class_of[KL_CLASS_TENSOR] = lasting_attribute(kl_imported_module("torch"), "Tensor");
    api.class_of[KL_CLASS_OPTIMIZER] =
        lasting_attribute(kl_imported_module("torch.optim.optimizer"), "Optimizer");
    call_code =
        lasting_attribute(lasting_attribute(module_class, "_wrapped_call_impl"), "__code__");
    return module_class && api.class_of[KL_CLASS_TENSOR] && api.class_of[KL_CLASS_OPTIMIZER];
}

/* Without a GIL, another thread could free an object while it is being read. */
static bool has_gil(void)
{
    return kl_python_is_running() && !kl_python_build().layout->header_growth;
}

bool kl_python_objects_are_readable(void)
{
    if (!has_gil())
        return false;
    if (state == UNTRIED) {
        KL_DEFER_CANCELLATION();
        state = find_functions() && find_classes() ? READABLE : UNREADABLE;
    }
    return state == READABLE;
}

int kl_take_gil(void)
{
    static _Atomic(int (*)(void)) take;
    static _Atomic(void (*)(int)) release;
    if (!has_gil() || !kl_python_top())
        return -1;
    if (!take) {
        KL_DEFER_CANCELLATION();
        release = kl_symbol_in(RTLD_DEFAULT, "PyGILState_Release");
        take = release ? kl_symbol_in(RTLD_DEFAULT, "PyGILState_Ensure") : NULL;
    }
    int held = take ? atomic_load(&take)() : -1;
    if (held >= 0)
        api.release_gil = release;
    return held;
}

void kl_release_gil(int held)
{
    if (held >= 0)
        api.release_gil(held);
}

bool kl_is_instance(const void *object, enum kl_python_class of)
{
    return object && api.is_subtype(kl_pointer_at(object, KL_PY_TYPE), api.class_of[of]);
}

void *kl_attributes_of(void *object)
{
    void *dict = object ? api.dict_of(object, NULL) : NULL;
    if (dict)
        api.drop(dict);
    else if (object)
        api.clear_error();
    return dict;
}

void *kl_dict_item(void *dict, const char *key)
{
    return kl_is_instance(dict, KL_CLASS_DICT) ? api.dict_item(dict, key) : NULL;
}

void *kl_list_item(void *list, size_t index)
{
    return kl_is_instance(list, KL_CLASS_LIST) && index < kl_word_at(list, KL_PY_LENGTH)
               ? api.list_item(list, (ptrdiff_t)index)
               : NULL;
}

void *kl_tuple_item(void *tuple, size_t index)
{
    return kl_is_instance(tuple, KL_CLASS_TUPLE) && index < kl_word_at(tuple, KL_PY_LENGTH)
               ? api.tuple_item(tuple, (ptrdiff_t)index)
               : NULL;
}

uint32_t kl_small_integer(void *object)
{
    int overflows = 0;
    long value = kl_is_instance(object, KL_CLASS_INTEGER) ? api.as_long(object, &overflows) : 0;
    return value > 0 && value <= UINT32_MAX ? (uint32_t)value : 0;
}

/* The class keeps the attribute alive. */
void *kl_class_attribute(const char *module, const char *class_name, const char *name)
{
    void *imported = kl_imported_module(module);
    if (!imported || !kl_python_objects_are_readable())
        return NULL;
    void *found = lasting_attribute(kl_dict_item(kl_attributes_of(imported), class_name), name);
    if (found)
        api.drop(found);
    return found;
}

bool kl_dict_next(void *dict, struct kl_dict_cursor *cursor)
{
    return kl_is_instance(dict, KL_CLASS_DICT) &&
           api.dict_next(dict, &cursor->position, &cursor->key, &cursor->value);
}

void kl_visit_referents(void *object, visitor visit, void *context)
{
    int (*traverse)(void *, visitor, void *) = NULL;
    memcpy((void *)&traverse, kl_pointer_at(object, KL_PY_TYPE) + TYPE_TRAVERSE, sizeof traverse);
    if (traverse)
        traverse(object, visit, context);
}

void *kl_self_of(const void *frame)
{
    bool is_packed = false;
    void *first = kl_python_first_argument(kl_python_build().layout, frame, &is_packed);
    if (kl_is_instance(first, KL_CLASS_CELL))
        first = (void *)kl_pointer_at(first, CELL_CONTENTS);
    return is_packed ? kl_tuple_item(first, 0) : first;
}

const void *kl_module_call_code(void)
{
    return call_code;
}
