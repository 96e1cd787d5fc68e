/* Labels the block that holds a Python tensor's data. With the GIL, while recording. */
#ifndef KL_TORCH_WINDOWS_LABELS_H
#define KL_TORCH_WINDOWS_LABELS_H

#include "libkernalin/format/tensors.h"

/* Does nothing for an object that is no tensor on a GPU. A parameter that needs no gradient is
 * labelled as frozen. */
void kl_label_tensor(void *object, enum kl_label_op label, uint32_t module);

#endif
