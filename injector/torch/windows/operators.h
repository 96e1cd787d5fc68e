/* In a window, records each of PyTorch's operators that launches a kernel, with its arguments'
 * shapes. Outside windows PyTorch does nothing for this. For the thread that runs the operator. */
#ifndef KL_TORCH_WINDOWS_OPERATORS_H
#define KL_TORCH_WINDOWS_OPERATORS_H

#include "libkernalin/format/record.h"

/* A GPU tensor is made in an open window. The first also asks PyTorch for its operators. With
 * kl_self.busy set, and no lock held. */
void kl_note_operator_tensor(uint64_t bytes);

/* These two only while kl_self.operator_depth is not 0, and the first with kl_self.busy set. */
void kl_note_operator_launch(const struct kl_record *launch);
void kl_note_operator_end(const void *record_function);

#endif
