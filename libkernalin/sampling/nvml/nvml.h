/* Reads one device's counters through NVML. Sampler thread only. Any entry point may be missing,
 * and what cannot be read is KL_UNKNOWN. */
#ifndef KL_SAMPLING_NVML_NVML_H
#define KL_SAMPLING_NVML_NVML_H

#include "libkernalin/format/record.h"

struct kl_nvml_device {
    void *handle;
    void *activity[2]; /* GPM samples: the earlier, then the later */
    bool has_earlier;
};

/* NULL on success, else why not. */
const char *kl_nvml_load(void);

/* `uuid` lacks its "GPU-" or "MIG-". */
bool kl_nvml_open(struct kl_nvml_device *device, const char *uuid);

void kl_nvml_read(struct kl_nvml_device *device, uint64_t field[KL_SAMPLE_FIELDS]);

#endif
