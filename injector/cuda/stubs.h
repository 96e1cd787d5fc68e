/* What the stubs and the C code agree on. */
#ifndef KL_CUDA_STUBS_H
#define KL_CUDA_STUBS_H

#ifdef __aarch64__
#define KL_REGISTER_ARGUMENTS 8
#else
#define KL_REGISTER_ARGUMENTS 6
#endif
#define KL_MAX_ARGUMENTS 14
#define KL_LOOKUP_ROUTES 1024
#define KL_STUB_BYTES 16

#endif
