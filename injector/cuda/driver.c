#include "injector/cuda/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "injector/cuda/routes.h"
#include "injector/cuda/short_path.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/sampling/counters/counters.h"
#include "libkernalin/sampling/nvml/sampler.h"
#include "libkernalin/sampling/other_tools.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"

enum {
    /* In case a context was made by some call that we do not hook. */
    CALLS_BETWEEN_CHECKS = 255
};

KL_HOT_DATA _Atomic uint32_t kl_devices_in_use;

static _Atomic uint32_t described_in[KL_MAX_DEVICES]; /* the session generation */

static void read_uuid(int device, char *text)
{
    uint8_t uuid[KL_UUID_BYTES];
    if (kl_driver()->device_uuid && kl_driver()->device_uuid(uuid, device) == 0)
        kl_write_uuid(uuid, text);
}

static void state_version(void)
{
    int version = 0;
    char text[32];
    if (!kl_driver()->version || kl_driver()->version(&version) != 0)
        return;
    snprintf(text, sizeof text, "%d.%d", version / 1000, version % 1000 / 10);
    kl_state_fact(KL_FACT_DRIVER_VERSION, text);
}

/* 0 if unknown. */
static uint32_t attribute(int device, int which)
{
    int value = 0;
    const struct kl_driver *driver = kl_driver();
    return driver->device_attribute && driver->device_attribute(&value, which, device) == 0
               ? (uint32_t)value
               : 0;
}

static struct kl_limits limits_of(int device)
{
    return (struct kl_limits){
        .device = (uint8_t)device,
        .major = (uint8_t)attribute(device, KL_CU_DEVICE_MAJOR),
        .minor = (uint8_t)attribute(device, KL_CU_DEVICE_MINOR),
        .blocks = (uint8_t)attribute(device, KL_CU_DEVICE_BLOCKS),
        .threads = attribute(device, KL_CU_DEVICE_THREADS),
        .registers = attribute(device, KL_CU_DEVICE_REGISTERS),
        .shared_bytes = attribute(device, KL_CU_DEVICE_SHARED_BYTES),
        .reserved_shared_bytes = attribute(device, KL_CU_DEVICE_RESERVED_SHARED_BYTES),
        .l2_bytes = attribute(device, KL_CU_DEVICE_L2_BYTES),
    };
}

static void describe_device(int index)
{
    const struct kl_driver *driver = kl_driver();
    char name[128] = "";
    char uuid[KL_UUID_TEXT_BYTES] = "";
    size_t bytes = 0;
    if (driver->device_name)
        driver->device_name(name, sizeof name - 1, index);
    if (driver->device_bytes)
        driver->device_bytes(&bytes, index);
    read_uuid(index, uuid);

    struct kl_device device = {(uint32_t)index, kl_string_id(name), kl_string_id(uuid),
                               attribute(index, KL_CU_DEVICE_MULTIPROCESSORS), bytes};
    struct kl_limits limits = limits_of(index);
    kl_dictionary_lock();
    kl_intern(KL_NAME_DEVICE, &device, sizeof device);
    kl_intern(KL_NAME_LIMITS, &limits, sizeof limits);
    kl_dictionary_unlock();
    state_version();
    kl_measure_hook_entry();
    const char *tool = kl_intrusive_tool();
    if (tool)
        kl_state_fact(KL_FACT_INTRUSIVE_TOOL, tool);
    kl_routes_count_unhooked();
    if (uuid[0])
        kl_sampler_watch((unsigned)index, uuid);
    kl_timeline_start_if_set();
    kl_counters_start_if_set((unsigned)index);
}

uint8_t kl_use_device(int device)
{
    if (device < 0 || device >= KL_MAX_DEVICES)
        return KL_NO_DEVICE;
    if (atomic_exchange(&described_in[device], kl_session_generation) != kl_session_generation) {
        atomic_fetch_add(&kl_devices_in_use, 1);
        KL_DEFER_CANCELLATION();
        describe_device(device);
    }
    return (uint8_t)device;
}

static __attribute__((noinline)) uint8_t ask_device(const struct kl_driver *driver)
{
    int device = 0;
    if (driver->current_device && driver->current_device(&device) != 0)
        return KL_NO_DEVICE;
    return kl_use_device(device);
}

static uint8_t find_current_device(void)
{
    const struct kl_driver *driver = kl_driver();
    const void *context = NULL;
    uint32_t epoch = atomic_load_explicit(&kl_context_epoch, memory_order_relaxed);
    if (!driver->current_context || driver->current_context(&context) != 0)
        return ask_device(driver);
    if (context != kl_self.context || epoch != kl_self.context_epoch) {
        kl_self.context = context;
        kl_self.context_epoch = epoch;
        kl_self.device = ask_device(driver);
    }
    kl_self.unchecked_calls = context && kl_self.device != KL_NO_DEVICE ? CALLS_BETWEEN_CHECKS : 0;
    return kl_self.device;
}

__attribute__((noinline)) uint8_t kl_ask_current_device(void)
{
    int saved_errno = errno;
    uint8_t device = find_current_device();
    errno = saved_errno;
    return device;
}
