/* Names the modules of a model as named_modules() does, and labels their tensors. What is known of
 * an object is forgotten when the next window opens. While recording, and not while busy. */
#ifndef KL_TORCH_WINDOWS_MODULE_TREE_H
#define KL_TORCH_WINDOWS_MODULE_TREE_H

#include <stdbool.h>
#include <stdint.h>

/* These two need the GIL. The first lists a root that is unknown. With `refreshes`, it also lists
 * a known one again if the job has done something new since. */
void kl_list_modules(void *root, bool refreshes);

/* Labels an optimizer's state, and any of its parameters that no module holds. */
void kl_list_optimizer(void *optimizer);

/* The dictionary's id for a module, or for the one that holds a parameter; or 0. Any thread. */
uint32_t kl_module_id(const void *object);

#endif
