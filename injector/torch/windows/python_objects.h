/* Reads PyTorch's Python objects through Python's own C API, with the GIL. Nothing here runs Python
 * code, changes an object or keeps one alive. All references are borrowed. */
#ifndef KL_TORCH_WINDOWS_PYTHON_OBJECTS_H
#define KL_TORCH_WINDOWS_PYTHON_OBJECTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum kl_python_class {
    KL_CLASS_DICT,
    KL_CLASS_LIST,
    KL_CLASS_TUPLE,
    KL_CLASS_STRING,
    KL_CLASS_INTEGER,
    KL_CLASS_CELL,
    KL_CLASS_TENSOR,
    KL_CLASS_MODULE,
    KL_CLASS_OPTIMIZER,
    KL_CLASSES,
};

/* Whether the rest may be used. It uses the loader at first, so no lock may be held. */
bool kl_python_objects_are_readable(void);

/* These two are for a thread that has released the GIL, and holds no lock. The first gives what the
 * second takes, or a negative number if it did not take the GIL. */
int kl_take_gil(void);
void kl_release_gil(int state);

/* False for NULL, which all of the following accept. */
bool kl_is_instance(const void *object, enum kl_python_class of);

/* The __dict__ of a module or an optimizer. */
void *kl_attributes_of(void *object);

void *kl_dict_item(void *dict, const char *key);
void *kl_list_item(void *list, size_t index); /* NULL past the end */
void *kl_tuple_item(void *tuple, size_t index);

/* Of an int; 0 for anything else, or one that does not fit. */
uint32_t kl_small_integer(void *object);

/* A plain attribute of a class in a module that has been imported. It needs the GIL, and gives NULL
 * without. */
void *kl_class_attribute(const char *module, const char *class_name, const char *name);

/* A zeroed one is before the first item. */
struct kl_dict_cursor {
    ptrdiff_t position;
    void *key;
    void *value;
};

bool kl_dict_next(void *dict, struct kl_dict_cursor *cursor);

/* Visits each object that this one refers to, as the garbage collector does. */
void kl_visit_referents(void *object, int (*visit)(void *referent, void *context), void *context);

/* A frame's `self`, which may be the first of its *args; or NULL. */
void *kl_self_of(const void *frame);

/* The code of Module._wrapped_call_impl, or NULL. This one needs no GIL. */
const void *kl_module_call_code(void);

#endif
