/* The two points at which a window reads the job's Python objects: where a module is called, and
 * where an optimizer steps. */
#ifndef KL_TORCH_WINDOWS_PYTHON_CALLS_H
#define KL_TORCH_WINDOWS_PYTHON_CALLS_H

#include <stdint.h>

/* While PyTorch is imported, with the GIL. Uses the loader. */
void kl_wrap_module_calls(void);

/* In an open window, from the operator that opens an optimizer's range, and not while busy. That
 * operator holds no lock, and is about to take the GIL itself. */
void kl_note_optimizer_step(void);

/* The innermost known module that the calling thread is in, or 0. Needs no GIL. */
uint32_t kl_running_module(void);

#endif
