/* A stand-in for libnvidia-ml.so.1 that reports on the stand-in driver's simulated GPU. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "libkernalin/sampling/nvml/nvml_abi.h"
#include "test/standin/cuda.h"

enum {
    INSTANCE_ID = 5,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
};

struct moment {
    double wall_ns;
    double busy_ns;
};

static struct moment now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (struct moment){(double)time.tv_sec * 1e9 + (double)time.tv_nsec,
                           (double)standin_busy_ns()};
}

/* Where no time is simulated it passes for busy, so that no rule about time has anything to say. */
static double busy_percent(const struct moment *from, const struct moment *to)
{
    if (!standin_setting("STANDIN_TIMED", 0))
        return 100;
    return 100 * (to->busy_ns - from->busy_ns) / (to->wall_ns - from->wall_ns);
}

/* As MIG is documented up to CUDA 13.0: an instance has no utilization, and no samples of its own.
 */
static bool is_instance(void)
{
    return standin_setting("STANDIN_MIG", 0);
}

static char whole_gpu;

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *device, void **gpu)
{
    *gpu = &whole_gpu;
    return 0;
}

int nvmlDeviceGetGpuInstanceId(void *device, unsigned *id)
{
    *id = INSTANCE_ID;
    return 0;
}

int nvmlGpmMigSampleGet(void *gpu, unsigned id, void *sample)
{
    *(struct moment *)sample = now();
    return gpu == &whole_gpu && id == INSTANCE_ID ? 0 : NVML_NOT_FOUND;
}

int nvmlInit_v2(void)
{
    standin_nvml_is_starting = true;
    standin_spend(1000 * (uint64_t)standin_setting("STANDIN_NVML_START_US", 0));
    standin_nvml_is_starting = false;
    return standin_setting("STANDIN_NVML", 1) ? 0 : NVML_DRIVER_NOT_LOADED;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    if (strncmp(uuid, is_instance() ? "MIG-a" : "GPU-a", 5) != 0 || strlen(uuid) != 40)
        return NVML_NOT_FOUND;
    *device = calloc(1, sizeof(struct moment));
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **device)
{
    *device = NULL;
    return 0;
}

int nvmlDeviceGetMemoryInfo(void *device, struct kl_nvml_memory *memory)
{
    memory->total = standin_total_bytes();
    memory->used = standin_used_bytes();
    memory->free = memory->total - memory->used;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, uint32_t *count, void *processes)
{
    *count = 0;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, uint32_t *count,
                                            struct kl_nvml_process *processes)
{
    if (*count)
        *processes = (struct kl_nvml_process){(uint32_t)standin_setting("STANDIN_PID", getpid()),
                                              standin_used_bytes() - standin_neighbour_bytes()};
    *count = *count != 0;
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *device, struct kl_nvml_utilization *utilization)
{
    struct moment *before = device;
    struct moment after = now();
    *utilization = (struct kl_nvml_utilization){(uint32_t)(busy_percent(before, &after) + 0.5), 0};
    *before = after;
    return is_instance() ? NVML_NOT_SUPPORTED : 0;
}

int nvmlDeviceGetClockInfo(void *device, int clock, uint32_t *mhz)
{
    *mhz = clock == KL_NVML_CLOCK_SM ? 1500 : 2500;
    return 0;
}

int nvmlDeviceGetPowerUsage(void *device, uint32_t *milliwatts)
{
    *milliwatts = 123000;
    return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, uint64_t *reasons)
{
    *reasons = 4;
    return 0;
}

int nvmlGpmQueryDeviceSupport(void *device, struct kl_gpm_support *support)
{
    support->supported = (uint32_t)standin_setting("STANDIN_GPM", 1);
    return 0;
}

int nvmlGpmSampleAlloc(void **sample)
{
    *sample = calloc(1, sizeof(struct moment));
    return 0;
}

int nvmlGpmSampleGet(void *device, void *sample)
{
    *(struct moment *)sample = now();
    return is_instance() ? NVML_NOT_SUPPORTED : 0;
}

int nvmlGpmMetricsGet(struct kl_gpm_query *query)
{
    for (uint32_t index = 0; index < query->metric_count; index++) {
        struct kl_gpm_metric *metric = &query->metric[index];
        metric->value =
            metric->id == KL_GPM_GRAPHICS ? busy_percent(query->earlier, query->later) : metric->id;
    }
    return 0;
}

/* PyTorch looks these up. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void)
{
    return NVML_NOT_FOUND;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void)
{
    return NVML_NOT_FOUND;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    return cuDriverGetVersion(version);
}

int nvmlDeviceGetSupportedEventTypes(void *device, uint64_t *types)
{
    *types = KL_NVML_EVENT_XID | KL_NVML_EVENT_DOUBLE_BIT_ECC;
    return 0;
}

int nvmlEventSetCreate(void **set)
{
    *set = calloc(1, 1);
    return 0;
}

int nvmlDeviceRegisterEvents(void *device, uint64_t types, void *set)
{
    return 0;
}

/* With STANDIN_XID, the GPU reports that error again and again. */
int nvmlEventSetWait_v2(void *set, struct kl_nvml_event *event, uint32_t timeout_ms)
{
    *event = (struct kl_nvml_event){.type = KL_NVML_EVENT_XID,
                                    .data = (uint64_t)standin_setting("STANDIN_XID", 0)};
    return event->data ? 0 : NVML_TIMEOUT;
}
