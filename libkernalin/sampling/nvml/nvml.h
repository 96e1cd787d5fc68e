/* Reads one device's counters through NVML. Sampler thread, and `kernalin doctor`. Any entry point
 * may be missing, and what cannot be read is KL_UNKNOWN. */
#ifndef KL_SAMPLING_NVML_NVML_H
#define KL_SAMPLING_NVML_NVML_H

#include "libkernalin/format/failure.h"

enum {
    KL_UUID_BYTES = 16,
    KL_UUID_TEXT_BYTES = 37,
};

struct kl_nvml_device {
    void *handle;
    bool is_instance; /* of MIG, which the next two then name */
    void *gpu;
    uint32_t instance;
    void *activity[2]; /* GPM samples: the earlier, then the later */
    bool has_earlier;
    void *events; /* NULL if NVML gives none */
    bool is_lost;
    uint64_t last_fault; /* a faulty GPU repeats itself */
};

/* NULL on success, else why not. `find` does as dlsym does. */
const char *kl_nvml_load(void *(*find)(void *library, const char *name));

void kl_write_uuid(const uint8_t uuid[KL_UUID_BYTES], char *text);

/* `uuid` lacks its "GPU-" or "MIG-". */
bool kl_nvml_open(struct kl_nvml_device *device, const char *uuid);

/* Fills in the operation and value of a fault that has not been told yet. False if there is none.
 */
bool kl_nvml_next_fault(struct kl_nvml_device *device, struct kl_record *fault);

void kl_nvml_read(struct kl_nvml_device *device, uint64_t field[KL_SAMPLE_FIELDS]);

#endif
