/* Maps a kernel handle to its id in the dictionary. For hooks, while recording. */
#ifndef KL_CUDA_KERNELS_H
#define KL_CUDA_KERNELS_H

#include "libkernalin/format/hash.h"
#include "libkernalin/stacks/dictionary.h"

static inline bool kl_kernel_is_known(uint64_t handle, uint32_t *id)
{
    return kl_map_get(&kl_kernel_by_handle, kl_hash_mix(0, handle), id);
}

/* Asks the driver, so the handle must be one that it has just accepted. */
uint32_t kl_kernel_learn(uint64_t handle, int device);

/* Handles are reused once their module or context is gone. */
void kl_kernels_forget(void);

#endif
