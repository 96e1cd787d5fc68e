/* CUDA's errors and NVIDIA's Xid errors, in plain words. */
#ifndef KL_FINDINGS_ENDINGS_CUDA_ERRORS_H
#define KL_FINDINGS_ENDINGS_CUDA_ERRORS_H

#include <stdbool.h>
#include <stdint.h>

struct kl_error_words {
    unsigned result;
    const char *text; /* "an illegal memory access" */

    /* The rest are for sticky errors. */
    const char *cause;
    bool is_kernels_fault;
    const char *first_action;
    const char *fix; /* NULL where it depends on the kernel */
};

/* One that is not listed has no cause, and its text says only that it is an error. */
const struct kl_error_words *kl_cuda_error_of(unsigned result);

/* NULL unless the Xid tells of a failure of the GPU or its driver, and not of a job's kernel. */
const char *kl_hardware_xid_text(uint64_t xid);

#endif
