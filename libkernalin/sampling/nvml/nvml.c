#include "libkernalin/sampling/nvml/nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "libkernalin/sampling/nvml/nvml_abi.h"

enum {
    MAX_PROCESSES = 256,
    SHARE_PER_PERCENT = KL_WHOLE_SHARE / 100,
};

static struct {
    void *(*find)(void *library, const char *name);
    int (*by_uuid)(const char *uuid, void **device);
    int (*memory)(void *device, struct kl_nvml_memory *memory);
    int (*memory_v2)(void *device, struct kl_nvml_memory_v2 *memory);
    int (*processes)(void *device, uint32_t *count, struct kl_nvml_process *processes);
    int (*utilization)(void *device, struct kl_nvml_utilization *utilization);
    int (*clock)(void *device, int clock, uint32_t *mhz);
    int (*power)(void *device, uint32_t *milliwatts);
    int (*throttle)(void *device, uint64_t *reasons);
    int (*gpm_support)(void *device, struct kl_gpm_support *support);
    int (*gpm_alloc)(void **sample);
    int (*gpm_sample)(void *device, void *sample);
    int (*gpm_instance_sample)(void *gpu, uint32_t instance, void *sample);
    int (*gpu_of_instance)(void *device, void **gpu);
    int (*instance_id)(void *device, uint32_t *id);
    int (*gpm_metrics)(struct kl_gpm_query *query);
    int (*supported_events)(void *device, uint64_t *types);
    int (*create_events)(void **set);
    int (*register_events)(void *device, uint64_t types, void *set);
    int (*await_event)(void *set, struct kl_nvml_event *event, uint32_t timeout_ms);
} nvml;

static void *either(void *library, const char *newer, const char *older)
{
    void *function = nvml.find(library, newer);
    return function ? function : nvml.find(library, older);
}

/* NVML counts its users and is never shut down here, so the host's own use of it is unaffected. */
const char *kl_nvml_load(void *(*find)(void *library, const char *name))
{
    nvml.find = find;
    void *library = dlopen(KL_NVML_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return KL_NVML_LIBRARY " was not found";
    int (*init)(void) = either(library, "nvmlInit_v2", "nvmlInit");
    nvml.by_uuid = find(library, "nvmlDeviceGetHandleByUUID");
    nvml.memory = find(library, "nvmlDeviceGetMemoryInfo");
    nvml.memory_v2 = find(library, "nvmlDeviceGetMemoryInfo_v2");
    nvml.processes = either(library, "nvmlDeviceGetComputeRunningProcesses_v3",
                            "nvmlDeviceGetComputeRunningProcesses_v2");
    nvml.utilization = find(library, "nvmlDeviceGetUtilizationRates");
    nvml.clock = find(library, "nvmlDeviceGetClockInfo");
    nvml.power = find(library, "nvmlDeviceGetPowerUsage");
    nvml.throttle = either(library, "nvmlDeviceGetCurrentClocksEventReasons",
                           "nvmlDeviceGetCurrentClocksThrottleReasons");
    nvml.gpm_support = find(library, "nvmlGpmQueryDeviceSupport");
    nvml.gpm_alloc = find(library, "nvmlGpmSampleAlloc");
    nvml.gpm_sample = find(library, "nvmlGpmSampleGet");
    nvml.gpm_instance_sample = find(library, "nvmlGpmMigSampleGet");
    nvml.gpu_of_instance = find(library, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle");
    nvml.instance_id = find(library, "nvmlDeviceGetGpuInstanceId");
    nvml.gpm_metrics = find(library, "nvmlGpmMetricsGet");
    nvml.supported_events = find(library, "nvmlDeviceGetSupportedEventTypes");
    nvml.create_events = find(library, "nvmlEventSetCreate");
    nvml.register_events = find(library, "nvmlDeviceRegisterEvents");
    nvml.await_event = either(library, "nvmlEventSetWait_v2", "nvmlEventSetWait");
    return init && nvml.by_uuid && init() == 0 ? NULL : "NVML did not start";
}

/* A MIG instance's activity is asked of its GPU. */
static bool find_gpu(struct kl_nvml_device *device)
{
    return nvml.gpm_instance_sample && nvml.gpu_of_instance && nvml.instance_id &&
           nvml.gpu_of_instance(device->handle, &device->gpu) == 0 &&
           nvml.instance_id(device->handle, &device->instance) == 0;
}

static void open_activity(struct kl_nvml_device *device)
{
    struct kl_gpm_support support = {.version = KL_GPM_VERSION};
    if (!nvml.gpm_support || !nvml.gpm_alloc || !nvml.gpm_sample || !nvml.gpm_metrics ||
        (device->is_instance && !find_gpu(device)) ||
        nvml.gpm_support(device->is_instance ? device->gpu : device->handle, &support) != 0 ||
        !support.supported)
        return;
    if (nvml.gpm_alloc(&device->activity[0]) != 0 || nvml.gpm_alloc(&device->activity[1]) != 0)
        device->activity[0] = NULL;
}

static void open_events(struct kl_nvml_device *device)
{
    uint64_t types = 0;
    if (!nvml.supported_events || !nvml.create_events || !nvml.register_events ||
        !nvml.await_event || nvml.supported_events(device->handle, &types) != 0)
        return;
    types &= KL_NVML_EVENT_XID | KL_NVML_EVENT_DOUBLE_BIT_ECC;
    if (!types || nvml.create_events(&device->events) != 0 ||
        nvml.register_events(device->handle, types, device->events) != 0)
        device->events = NULL;
}

void kl_write_uuid(const uint8_t uuid[KL_UUID_BYTES], char *text)
{
    for (unsigned index = 0; index < KL_UUID_BYTES; index++) {
        if (index == 4 || index == 6 || index == 8 || index == 10)
            *text++ = '-';
        text += snprintf(text, 3, "%02x", uuid[index]);
    }
}

bool kl_nvml_open(struct kl_nvml_device *device, const char *uuid)
{
    static const char *const prefixes[] = {"GPU", "MIG"};
    for (size_t index = 0; index < sizeof prefixes / sizeof *prefixes; index++) {
        char name[64];
        snprintf(name, sizeof name, "%s-%s", prefixes[index], uuid);
        if (nvml.by_uuid(name, &device->handle) == 0) {
            device->is_instance = *name == 'M';
            open_activity(device);
            open_events(device);
            return true;
        }
    }
    device->handle = NULL;
    return false;
}

/* The newer call leaves out the driver's own reserve, as nvidia-smi does. */
static void read_memory(void *device, uint64_t *field)
{
    struct kl_nvml_memory_v2 newer = {.version = KL_NVML_MEMORY_V2};
    struct kl_nvml_memory older;
    if (nvml.memory_v2 && nvml.memory_v2(device, &newer) == 0) {
        field[KL_SAMPLE_USED_BYTES] = newer.used;
        field[KL_SAMPLE_TOTAL_BYTES] = newer.total;
    } else if (nvml.memory && nvml.memory(device, &older) == 0) {
        field[KL_SAMPLE_USED_BYTES] = older.used;
        field[KL_SAMPLE_TOTAL_BYTES] = older.total;
    }
}

/* Unknown in a container whose pids NVML does not translate. */
static uint64_t read_process_bytes(void *device)
{
    /* Twice the room: one driver series wrote a longer struct through this entry point. */
    static struct kl_nvml_process processes[2 * MAX_PROCESSES];
    uint32_t count = MAX_PROCESSES;
    if (!nvml.processes || nvml.processes(device, &count, processes) != 0)
        return KL_UNKNOWN;
    for (uint32_t index = 0; index < count && index < MAX_PROCESSES; index++) {
        if (processes[index].pid == (uint32_t)getpid())
            return processes[index].used_bytes;
    }
    return KL_UNKNOWN;
}

static void read_activity(struct kl_nvml_device *device, uint64_t *field)
{
    static const uint32_t ids[] = {KL_GPM_GRAPHICS, KL_GPM_SM, KL_GPM_TENSOR, KL_GPM_DRAM};
    static struct kl_gpm_query query;
    bool had_earlier = device->has_earlier;
    query.earlier = device->activity[0];
    query.later = device->activity[1];
    device->has_earlier =
        (device->is_instance ? nvml.gpm_instance_sample(device->gpu, device->instance, query.later)
                             : nvml.gpm_sample(device->handle, query.later)) == 0;
    device->activity[0] = query.later;
    device->activity[1] = query.earlier;

    query.version = KL_GPM_VERSION;
    query.metric_count = sizeof ids / sizeof *ids;
    for (uint32_t index = 0; index < query.metric_count; index++)
        query.metric[index] = (struct kl_gpm_metric){.id = ids[index]};
    if (!had_earlier || !device->has_earlier || nvml.gpm_metrics(&query) != 0)
        return;
    for (uint32_t index = 0; index < sizeof ids / sizeof *ids; index++) {
        double percent = query.metric[index].value;
        if (query.metric[index].status == 0 && percent >= 0 && percent < 110)
            field[KL_SAMPLE_GRAPHICS_ACTIVITY + index] = (uint64_t)(percent * SHARE_PER_PERCENT);
    }
}

bool kl_nvml_next_fault(struct kl_nvml_device *device, struct kl_record *fault)
{
    struct kl_nvml_event event = {0};
    if (device->events && nvml.await_event(device->events, &event, 0) == 0)
        fault->op = event.type == KL_NVML_EVENT_XID ? KL_FAULT_XID : KL_FAULT_DOUBLE_BIT_ECC;
    else if (device->is_lost)
        fault->op = KL_FAULT_GPU_LOST;
    else
        return false;
    fault->field[KL_VALUE] = fault->op == KL_FAULT_XID ? event.data : 0;
    uint64_t before = device->last_fault;
    device->last_fault = (fault->field[KL_VALUE] << 8 | fault->op) + 1;
    return device->last_fault != before;
}

void kl_nvml_read(struct kl_nvml_device *device, uint64_t field[KL_SAMPLE_FIELDS])
{
    void *handle = device->handle;
    struct kl_nvml_utilization utilization;
    uint32_t value = 0;
    uint64_t reasons = 0;
    for (unsigned index = 0; index < KL_SAMPLE_FIELDS; index++)
        field[index] = KL_UNKNOWN;
    if (device->activity[0])
        read_activity(device, field);
    read_memory(handle, field);
    field[KL_SAMPLE_PROCESS_BYTES] = read_process_bytes(handle);
    if (nvml.utilization && nvml.utilization(handle, &utilization) == 0) {
        field[KL_SAMPLE_GPU_UTILIZATION] = (uint64_t)utilization.gpu * SHARE_PER_PERCENT;
        field[KL_SAMPLE_MEMORY_UTILIZATION] = (uint64_t)utilization.memory * SHARE_PER_PERCENT;
    }
    if (nvml.clock && nvml.clock(handle, KL_NVML_CLOCK_SM, &value) == 0)
        field[KL_SAMPLE_SM_MHZ] = value;
    if (nvml.clock && nvml.clock(handle, KL_NVML_CLOCK_MEMORY, &value) == 0)
        field[KL_SAMPLE_MEMORY_MHZ] = value;
    int result = nvml.power ? nvml.power(handle, &value) : -1;
    if (result == 0)
        field[KL_SAMPLE_MILLIWATTS] = value;
    device->is_lost = result == KL_NVML_GPU_IS_LOST;
    if (nvml.throttle && nvml.throttle(handle, &reasons) == 0)
        field[KL_SAMPLE_THROTTLE_REASONS] = reasons;
}
