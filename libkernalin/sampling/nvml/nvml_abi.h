/* The part of NVML's interface that we call, declared here so that building needs no CUDA toolkit.
 * test/abi checks it against NVIDIA's header. */
#ifndef KL_SAMPLING_NVML_NVML_ABI_H
#define KL_SAMPLING_NVML_NVML_ABI_H

#include <stdint.h>

#define KL_NVML_LIBRARY "libnvidia-ml.so.1"

enum {
    KL_NVML_CLOCK_SM = 1,
    KL_NVML_CLOCK_MEMORY = 2,
    KL_NVML_GPU_IS_LOST = 15,
    KL_NVML_EVENT_DOUBLE_BIT_ECC = 2,
    KL_NVML_EVENT_XID = 8,
    KL_GPM_GRAPHICS = 1,
    KL_GPM_SM = 2,
    KL_GPM_TENSOR = 5,
    KL_GPM_DRAM = 10,
    KL_GPM_VERSION = 1,
    KL_GPM_METRIC_ROOM = 1024, /* the array grows with each release; this is more than any has */
};

struct kl_nvml_memory {
    uint64_t total;
    uint64_t free;
    uint64_t used;
};

struct kl_nvml_memory_v2 {
    uint32_t version;
    uint64_t total;
    uint64_t reserved;
    uint64_t free;
    uint64_t used;
};

#define KL_NVML_MEMORY_V2 ((uint32_t)sizeof(struct kl_nvml_memory_v2) | 2U << 24)

struct kl_nvml_utilization {
    uint32_t gpu;
    uint32_t memory;
};

struct kl_nvml_process {
    uint32_t pid;
    uint64_t used_bytes;
    uint32_t gpu_instance;
    uint32_t compute_instance;
};

struct kl_nvml_event {
    void *device;
    uint64_t type;
    uint64_t data;
    uint32_t gpu_instance;
    uint32_t compute_instance;
};

struct kl_gpm_support {
    uint32_t version;
    uint32_t supported;
};

struct kl_gpm_metric {
    uint32_t id;
    int32_t status;
    double value;
    const char *labels[3];
};

struct kl_gpm_query {
    uint32_t version;
    uint32_t metric_count;
    void *earlier;
    void *later;
    struct kl_gpm_metric metric[KL_GPM_METRIC_ROOM];
};

#endif
