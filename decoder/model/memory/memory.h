/* What the model knows of memory: for the process, and for each of its GPUs. */
#ifndef KL_MODEL_MEMORY_MEMORY_H
#define KL_MODEL_MEMORY_MEMORY_H

#include "decoder/model/memory/driver_churn.h"
#include "decoder/model/memory/event_log.h"
#include "decoder/model/memory/gc_bursts.h"
#include "decoder/model/memory/growth.h"
#include "decoder/model/memory/private_pools.h"
#include "decoder/model/memory/replay_script.h"
#include "decoder/model/memory/roles.h"
#include "decoder/model/memory/untracked.h"
#include "decoder/model/memory/usage_series.h"

struct kl_process_memory {
    struct kl_driver_memory driver_memory;
    bool driver_memory_has_gap;
    bool state_is_unknown; /* events are missing, and no keyframe has followed */
    uint32_t settings[2];  /* string ids: the allocator's first, and its latest if it changed */
    struct kl_conf conf;   /* the result of those settings */
    unsigned release;      /* of PyTorch */
    bool uses_legacy_ipc;
    bool follows_collector;
    struct kl_products products;
    struct kl_origins *origins;
};

/* The last allocation that failed with no successful retry, in PyTorch or in the driver. */
struct kl_failed_alloc {
    bool happened;
    bool by_driver;
    int64_t ns;
    uint64_t bytes;
    uint32_t stack;
    uint32_t native_stack; /* of the driver's caller */
    uint64_t work_done;
    uint64_t launches_before; /* of kernels and graphs */
    uint64_t steps_before;
    uint64_t allocs_before;
    uint64_t steps_with_one; /* how many steps have had a failed allocation */
};

struct kl_device_memory {
    const struct kl_process_memory *process;
    unsigned index;
    uint64_t total_bytes;   /* 0 if unknown */
    double memory_fraction; /* 0 if none was set */

    /* PyTorch's caching allocator. */
    struct kl_cache cache;
    struct kl_replay_script script;
    struct kl_roles roles;
    struct kl_pools pools;
    struct kl_table bursts;
    struct kl_event_log event_log;

    /* The driver. */
    struct kl_untracked untracked;
    uint64_t peak_held_bytes;    /* until the cache is first used */
    uint64_t peak_process_bytes; /* from NVML samples; 0 if unknown */
    bool holds_context;
    uint32_t first_stack; /* of the first call that allocated here, or made a context */

    /* Both. */
    struct kl_growth growth;
    struct kl_churn churn;
    struct kl_failed_alloc failed_alloc;
};

/* The resident GPU memory that the process holds from the driver. */
static inline uint64_t kl_held_bytes(const struct kl_device_memory *memory)
{
    const struct kl_driver_memory *driver = &memory->process->driver_memory;
    return driver->bytes[memory->index] - driver->managed_bytes[memory->index];
}

/* The same, were all of the cache's segments mapped. */
static inline uint64_t kl_awake_bytes(const struct kl_device_memory *memory)
{
    return kl_held_bytes(memory) + memory->cache.unmapped_bytes;
}

/* The string id of the allocator's latest settings; 0 if it had none. */
static inline uint32_t kl_settings_id(const struct kl_process_memory *memory)
{
    return memory->settings[memory->settings[1] != 0];
}

#endif
