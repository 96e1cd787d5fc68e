/* The part of NVTX's tool interface that we use. test/abi checks it against NVIDIA's header. */
#ifndef KL_NVTX_ABI_H
#define KL_NVTX_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    KL_NVTX_CALLBACKS = 1,
    KL_NVTX_CORE = 1,
    KL_NVTX_PUSH_ATTRIBUTES = 8,
    KL_NVTX_PUSH_TEXT = 9,
    KL_NVTX_PUSH_WIDE = 10,
    KL_NVTX_POP = 11,
    KL_NVTX_DOMAINS = 5,
    KL_NVTX_DOMAIN_PUSH = 4,
    KL_NVTX_DOMAIN_POP = 5,
    KL_NVTX_REGISTER_TEXT = 10,
    KL_NVTX_CREATE_DOMAIN = 12,
    KL_NVTX_CREATE_WIDE_DOMAIN = 13,

    KL_NVTX_MESSAGE_TEXT = 1,
    KL_NVTX_MESSAGE_REGISTERED = 3,
    KL_NVTX_NOT_TRACKED = -2, /* what a push or pop returns when there is no tool */
};

struct kl_nvtx_callbacks {
    size_t bytes;
    int (*table_of)(int module, void ****places, unsigned *count);
};

struct kl_nvtx_attributes {
    uint16_t version;
    uint16_t bytes;
    uint32_t unused[7];
    int32_t message_type;
    const char *message;
};

#endif
