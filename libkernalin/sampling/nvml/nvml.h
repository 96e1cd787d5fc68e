/* Reads one device's counters through NVML. Sampler thread only. Any entry point may be missing,
 * and what cannot be read is KL_UNKNOWN. */
#ifndef KL_SAMPLING_NVML_NVML_H
#define KL_SAMPLING_NVML_NVML_H

#include "libkernalin/format/failure.h"

struct kl_nvml_device {
    void *handle;
    void *activity[2]; /* GPM samples: the earlier, then the later */
    bool has_earlier;
    void *events; /* NULL if NVML gives none */
    bool is_lost;
    uint64_t last_fault; /* a faulty GPU repeats itself */
};

/* NULL on success, else why not. */
const char *kl_nvml_load(void);

/* `uuid` lacks its "GPU-" or "MIG-". */
bool kl_nvml_open(struct kl_nvml_device *device, const char *uuid);

/* Fills in the operation and value of a fault that has not been told yet. False if there is none.
 */
bool kl_nvml_next_fault(struct kl_nvml_device *device, struct kl_record *fault);

void kl_nvml_read(struct kl_nvml_device *device, uint64_t field[KL_SAMPLE_FIELDS]);

#endif
