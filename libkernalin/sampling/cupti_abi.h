/* The part of CUPTI's interface that we use. Later releases have only added to the ends of these
 * records. test/abi checks them against NVIDIA's headers for CUDA 12 and 13. */
#ifndef KL_SAMPLING_CUPTI_ABI_H
#define KL_SAMPLING_CUPTI_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    KL_CUPTI_LAST_VERSION_OF_11 = 18, /* CUDA 12.0 and 12.1 report this too */
    KL_CUPTI_HAS_SUBSCRIBER = 39,
    KL_CUPTI_DRIVER_DOMAIN = 1,
    KL_CUPTI_RESOURCE_DOMAIN = 3,
    KL_CUPTI_MODULE_LOADED = 6,
    KL_CUPTI_FLUSH_FORCED = 1,

    KL_CUPTI_COPY = 1,
    KL_CUPTI_MEMSET = 2,
    KL_CUPTI_KERNEL = 10, /* the kind that does not serialize */
    KL_CUPTI_PEER_COPY = 22,

    KL_CUPTI_TO_DEVICE = 1,
    KL_CUPTI_TO_HOST = 2,
    KL_CUPTI_TO_ARRAY = 3,
    KL_CUPTI_FROM_ARRAY = 4,
    KL_CUPTI_ON_HOST = 9,
    KL_CUPTI_PEER = 10,
    KL_CUPTI_PAGEABLE = 1,
};

struct kl_cupti_kernel {
    uint32_t kind;
    uint16_t unused_1;
    uint16_t registers;
    uint64_t unused_2;
    uint64_t start;
    uint64_t end;
    uint64_t unused_3;
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t grid[3];
    uint32_t block[3];
    int32_t static_shared_bytes;
    uint32_t dynamic_shared_bytes;
    int32_t local_bytes;
    uint32_t unused_4;
    uint32_t correlation;
    uint64_t unused_5;
    const char *name;
};

/* A copy, or a memset, which has its value in place of the three kinds. */
struct kl_cupti_transfer {
    uint32_t kind;
    uint8_t direction;
    uint8_t source_kind;
    uint8_t target_kind;
    uint8_t unused_1;
    uint64_t bytes;
    uint64_t start;
    uint64_t end;
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t correlation;
    uint32_t unused_2[3];
    uint32_t peer_correlation; /* replaces `correlation` in a peer copy */
};

struct kl_cupti_call {
    uint64_t unused[8];
    uint32_t correlation;
};

struct kl_cupti_module {
    uint32_t id;
    size_t bytes;
    const char *cubin;
};

struct kl_cupti_resource {
    uint64_t unused[2];
    const struct kl_cupti_module *module;
};

/* `data` is a call or a resource, by the domain. */
typedef void kl_cupti_callback(void *user, int domain, uint32_t id, const void *data);
typedef void kl_cupti_request(uint8_t **buffer, size_t *bytes, size_t *most_records);
typedef void kl_cupti_complete(void *context, uint32_t stream, uint8_t *buffer, size_t bytes,
                               size_t valid_bytes);

#endif
