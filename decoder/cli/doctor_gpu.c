/* What `kernalin doctor` asks of the driver and of NVML. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/cli/doctor.h"
#include "libkernalin/format/setting.h"
#include "libkernalin/sampling/nvml/nvml.h"

enum {
    FIRST_NAMING_DRIVER = 12030,
    SAMPLE_US = 200000,
};

static void check_driver(struct kl_doctor *doctor, void *driver)
{
    int (*init)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
    int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    int (*get_count)(int *) = driver ? dlsym(driver, "cuDeviceGetCount") : NULL;
    int version = 0;
    int count = 0;
    if (!init || !get_version || !get_count) {
        kl_doctor_say(
            doctor, KL_MISSING, "CUDA driver",
            "libcuda.so.1 was not found, so nothing can be recorded here; traces from elsewhere "
            "can still be read. Install NVIDIA's driver, or give the container a GPU.");
        return;
    }
    int result = init(0);
    doctor->has_driver =
        result == 0 && get_version(&version) == 0 && get_count(&count) == 0 && count;
    if (!doctor->has_driver)
        kl_doctor_say(doctor, KL_MISSING, "CUDA driver",
                      kl_format(&doctor->arena,
                                "The driver shows no GPU (cuInit gave %d). Check nvidia-smi and "
                                "CUDA_VISIBLE_DEVICES.",
                                result));
    else
        kl_doctor_say(doctor, KL_WORKS, "CUDA driver",
                      kl_format(&doctor->arena, "CUDA %d.%d, %d device%s%s", version / 1000,
                                version % 1000 / 10, count, kl_plural((uint64_t)count),
                                version < FIRST_NAMING_DRIVER
                                    ? "; kernels are named as they are looked up"
                                    : ""));
}

/* As the recorder does, of the first GPU that a job would see. Activity takes two samples. */
static bool take_sample(void *driver, struct kl_nvml_device *device,
                        uint64_t field[KL_SAMPLE_FIELDS])
{
    int (*get_uuid)(uint8_t *, int) = dlsym(driver, "cuDeviceGetUuid_v2");
    uint8_t uuid[KL_UUID_BYTES];
    char text[KL_UUID_TEXT_BYTES];
    get_uuid = get_uuid ? get_uuid : dlsym(driver, "cuDeviceGetUuid");
    if (!get_uuid || get_uuid(uuid, 0) != 0 || kl_nvml_load(dlsym))
        return false;
    kl_write_uuid(uuid, text);
    if (!kl_nvml_open(device, text))
        return false;
    kl_nvml_read(device, field);
    usleep(SAMPLE_US);
    kl_nvml_read(device, field);
    return true;
}

static void check_samples(struct kl_doctor *doctor, void *driver)
{
    static const struct {
        unsigned field;
        const char *name;
    } figures[] = {{KL_SAMPLE_USED_BYTES, "memory"},
                   {KL_SAMPLE_GPU_UTILIZATION, "utilization"},
                   {KL_SAMPLE_SM_MHZ, "clocks"},
                   {KL_SAMPLE_MILLIWATTS, "power"},
                   {KL_SAMPLE_SM_ACTIVITY, "SM, tensor and DRAM activity"}};
    static struct kl_nvml_device device;
    uint64_t field[KL_SAMPLE_FIELDS];
    if (kl_setting_is(getenv("KERNALIN_NVML"), "off")) {
        kl_doctor_say(doctor, KL_LIMITED, "NVML samples",
                      "KERNALIN_NVML is off. Unset it to get them.");
        return;
    }
    if (!doctor->has_driver || !take_sample(driver, &device, field)) {
        kl_doctor_say(
            doctor, KL_MISSING, "NVML samples",
            "NVML gives nothing, so clocks, and other processes' use of the GPU, are unknown. "
            "In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES.");
        return;
    }
    const char *list[2] = {"", ""}; /* what came, and what did not */
    for (size_t index = 0; index < KL_COUNT(figures); index++) {
        const char **text = &list[field[figures[index].field] == KL_UNKNOWN];
        *text = kl_format(&doctor->arena, "%s%s%s", *text, **text ? ", " : "", figures[index].name);
    }
    const char *why = device.is_instance   ? " on this MIG instance"
                      : device.activity[0] ? ""
                                           : ", which needs a Hopper or later GPU";
    kl_doctor_say(doctor, *list[1] ? KL_LIMITED : KL_WORKS, "NVML samples",
                  *list[1] ? kl_format(&doctor->arena, "%s; but no %s%s.",
                                       *list[0] ? list[0] : "it starts", list[1], why)
                           : list[0]);
}

static void check_permission(struct kl_doctor *doctor)
{
    FILE *parameters = fopen("/proc/driver/nvidia/params", "re");
    char line[128];
    if (!parameters)
        return;
    bool is_restricted = false;
    while (fgets(line, sizeof line, parameters))
        is_restricted |= strcmp(line, "RmProfilingAdminOnly: 1\n") == 0;
    fclose(parameters);
    if (is_restricted)
        kl_doctor_say(
            doctor, KL_LIMITED, "Counters mode",
            "The driver lets only root or CAP_SYS_ADMIN read hardware counters. To allow everyone, "
            "load the "
            "nvidia module with NVreg_RestrictProfilingToAdminUsers=0.");
    else
        kl_doctor_say(doctor, KL_WORKS, "Counters mode",
                      "the driver lets everyone read hardware counters");
}

void kl_check_gpu(struct kl_doctor *doctor)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    check_driver(doctor, driver);
    check_samples(doctor, driver);
    check_permission(doctor);
}
