/* Notes in the dictionary what each stack makes, and in which module: tensors with their shapes,
 * and autograd nodes. While recording, with kl_self.busy set. */
#ifndef KL_TORCH_WINDOWS_PRODUCTS_H
#define KL_TORCH_WINDOWS_PRODUCTS_H

#include <stdint.h>

/* In an open window. */
void kl_note_node_made(uint32_t stack);

#endif
