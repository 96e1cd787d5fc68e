/* The part of the driver's interface that the hooks look into, declared here so that building needs
 * no CUDA toolkit. test/abi checks it against NVIDIA's header. */
#ifndef KL_CUDA_ABI_H
#define KL_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

#include "libkernalin/sampling/driver_calls.h"

enum {
    KL_CU_NOT_INITIALIZED = 3,
    KL_CU_DEINITIALIZED = 4,
    KL_CU_STUB_LIBRARY = 34,
    KL_CU_NO_DEVICE = 100,
    KL_CU_NOT_FOUND = 500,
    KL_CU_OUT_OF_RESOURCES = 701,

    KL_CU_STREAM_LEGACY = 1,
    KL_CU_STREAM_PER_THREAD = 2,
    KL_CU_PROC_PER_THREAD = 2,
    KL_CU_FIRST_PER_THREAD_VERSION = 7000,

    KL_CU_FUNC_SHARED_BYTES = 1,
    KL_CU_FUNC_LOCAL_BYTES = 3,
    KL_CU_FUNC_REGISTERS = 4,
    KL_CU_DEVICE_MULTIPROCESSORS = 16,
    KL_CU_DEVICE_L2_BYTES = 38,
    KL_CU_DEVICE_THREADS = 39,
    KL_CU_DEVICE_MAJOR = 75,
    KL_CU_DEVICE_MINOR = 76,
    KL_CU_DEVICE_SHARED_BYTES = 81,
    KL_CU_DEVICE_REGISTERS = 82,
    KL_CU_DEVICE_BLOCKS = 106,
    KL_CU_DEVICE_RESERVED_SHARED_BYTES = 111,
    KL_CU_MEMORY_HOST = 1,
    KL_CU_MEMORY_UNIFIED = 4,
    KL_CU_LOCATION_DEVICE = 1,
};

struct kl_cu_launch_config {
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared_bytes;
    uint64_t stream;
};

struct kl_cu_launch_params {
    uint64_t function;
    struct kl_cu_launch_config config;
    void **arguments;
};

struct kl_cu_copy_place {
    uint32_t memory_type;
    uint64_t host;
    uint64_t device;
    uint64_t array;
};

struct kl_cu_copy_2d {
    struct {
        size_t origin[2];
        struct kl_cu_copy_place place;
        size_t pitch;
    } source, target;
    size_t width_bytes;
    size_t height;
};

/* The form for peers differs only in what `context` means. */
struct kl_cu_copy_3d {
    struct {
        size_t origin[4];
        struct kl_cu_copy_place place;
        void *context;
        size_t pitch;
        size_t height;
    } source, target;
    size_t width_bytes;
    size_t height;
    size_t depth;
};

struct kl_cu_allocation_properties {
    uint32_t type;
    uint32_t handle_types;
    uint32_t location_type;
    int32_t location_id;
};

#endif
