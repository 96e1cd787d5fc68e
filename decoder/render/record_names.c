#include "decoder/render/record_names.h"

#include "decoder/model/run/collectives.h"
#include "libkernalin/format/counters.h"
#include "libkernalin/format/cpu_activity.h"

enum {
    MAX_OPS = KL_SOURCE_LINE + KL_LINE_CAUSES
};

struct kind {
    const char *name;
    const char *op[MAX_OPS];
    struct kl_field_name field[KL_MAX_FIELDS];
};

// clang-format off
#define STREAM {"stream", KL_FORM_ADDRESS}
#define RANGE STREAM, {"address", KL_FORM_ADDRESS}, {"bytes", KL_FORM_COUNT}
#define WORK {"kernel", "graph", "copy", "memset"}
#define SPACES {"device", "managed", "stream_ordered", "pinned", "registered", "physical", \
                "mapping", "imported", "host_physical", "array"}

static const struct kind kinds[KL_KIND_END] = {
    [KL_LAUNCH] = {"launch", {"kernel", "extended", "cooperative", "multi_device", "legacy"},
        {STREAM, {"kernel", KL_FORM_KERNEL}, {"grid", KL_FORM_DIMENSIONS},
         {"block", KL_FORM_DIMENSIONS}}},
    [KL_GRAPH] = {"graph", {"launch", "begin_capture", "end_capture", "instantiate", "destroy"},
        {STREAM, {"executable", KL_FORM_ADDRESS}, {"graph", KL_FORM_ADDRESS}}},
    [KL_COPY] = {"copy",
        {"unified", "to_device", "to_host", "on_device", "on_host", "peer", "batch", "prefetch"},
        {RANGE, {"source", KL_FORM_ADDRESS}}},
    [KL_MEMSET] = {"memset", {[1] = "8_bit", [2] = "16_bit", [4] = "32_bit"}, {RANGE}},
    [KL_SYNC] = {"sync", {"context", "stream", "event", "stream_wait", "query"},
        {STREAM, {"handle", KL_FORM_ADDRESS}}},
    [KL_DRIVER_ALLOC] = {"driver_alloc", SPACES,
        {RANGE, {"owner", KL_FORM_ADDRESS}, {"native_stack", KL_FORM_STACK}}},
    [KL_DRIVER_FREE] = {"driver_free", SPACES,
        {STREAM, {"address", KL_FORM_ADDRESS}, {"bytes", KL_FORM_NONZERO}}},
    [KL_ALLOCATOR] = {"allocator",
        {"alloc", "free_requested", "free_completed", "segment_alloc", "segment_free",
         "segment_map", "segment_unmap", "snapshot", "oom",
         [KL_REPORTED_ALLOC] = "reported_alloc", "reported_free", "reported_oom", "position"},
        {RANGE, {"block_bytes", KL_FORM_NONZERO}, {"pool", KL_FORM_POOL}}},
    [KL_CONTROL] = {"control", {"empty_cache", "settings", "settings_changed", "memory_fraction",
        "pool_begin", "pool_end", "pool_retain", "pool_release", "pool_lend", "pool_stop_lending",
        "pool_no_split", "pool_state"},
        {[KL_VALUE] = {"settings", KL_FORM_STRING}, {"users", KL_FORM_COUNT},
         {"open_scopes", KL_FORM_COUNT}, {"traits", KL_FORM_COUNT}}},
    [KL_MARK] = {"mark", {"optimizer_step", "backward", "timeline_begin", "timeline_end", "hold",
        "round_begin", "round_end", "peers_begin", "peers_end"},
        {[KL_VALUE] = {"name", KL_FORM_STRING}, {"step", KL_FORM_NONZERO}}},
    [KL_CONTEXT] = {"context", {"create", "destroy", "retain", "release", "reset"},
        {[KL_VALUE] = {"context", KL_FORM_ADDRESS}}},
    [KL_IPC] = {"ipc", {"export_memory", "export_event", "open_event", "export_handle"},
        {[KL_VALUE] = {"handle", KL_FORM_ADDRESS}}},
    [KL_SAMPLE] = {"sample", {"nvml"},
        {{"used_bytes", KL_FORM_COUNT}, {"total_bytes", KL_FORM_COUNT},
         {"process_bytes", KL_FORM_COUNT}, {"gpu_utilization", KL_FORM_SHARE},
         {"memory_utilization", KL_FORM_SHARE}, {"sm_mhz", KL_FORM_COUNT},
         {"memory_mhz", KL_FORM_COUNT}, {"milliwatts", KL_FORM_COUNT},
         {"throttle_reasons", KL_FORM_ADDRESS}, {"graphics_activity", KL_FORM_SHARE},
         {"sm_activity", KL_FORM_SHARE}, {"tensor_activity", KL_FORM_SHARE},
         {"dram_activity", KL_FORM_SHARE}}},
    [KL_TIMING] = {"timing", WORK, {[KL_WORK_NS] = {"elapsed_ns", KL_FORM_COUNT}}},
    [KL_ACTIVITY] = {"activity", WORK,
        {{"stream_id", KL_FORM_COUNT}, [KL_WORK_NS] = {"gpu_ns", KL_FORM_COUNT},
         {"start_ns", KL_FORM_COUNT}}},
    [KL_ANNOTATION] = {"range", {"begin", "end"},
        {[KL_VALUE] = {"name", KL_FORM_STRING}, {"depth", KL_FORM_COUNT}}},
    [KL_COUNTER] = {"counter",
        {"ns", "dram_bytes", "dram_written_bytes", "dram_share", "l2_sectors", "l2_sector_share",
         "l2_tag_share", "issue_share", "active_share", "occupancy", "instructions",
         "thread_instructions", "tensor_share", "l1_data_share", "l1_wavefronts",
         "l1_outbound_share", "fma_share", "alu_share", "fp64_share", "special_share",
         "l1_sectors", "l1_hits", "local_load_sectors",
         "local_store_sectors", "shared_load_conflicts", "shared_store_conflicts",
         "shared_load_wavefronts", "shared_store_wavefronts", "patched_instructions",
         "global_bytes", "load_bytes", "store_bytes", "load_sectors", "store_sectors",
         "load_requests", "store_requests", "local_requests", "fp32_adds", "fp32_products",
         "fp32_fmas", "fp64_adds", "fp64_products", "fp64_fmas", "fp16_adds", "fp16_products",
         "fp16_fmas", "l2_inbound_share", "l2_fabric_share", "l2_lookups", "l2_hits",
         "atomic_share", "busiest_atomic_share",
         [KL_ARGUMENT] = "argument", "next_argument", "uncoalesced_line", "conflicting_line",
         "spilling_line", "atomic_line", "divergent_line"},
        {[KL_LAUNCH_KERNEL] = {"kernel", KL_FORM_KERNEL}, {"grid", KL_FORM_DIMENSIONS},
         {"block", KL_FORM_DIMENSIONS}, {"value", KL_FORM_DOUBLE}}},
    [KL_PM_SAMPLE] = {"pm_sample", {"activity"},
        {{"dram_read", KL_FORM_SHARE}, {"dram_write", KL_FORM_SHARE}, {"sm_active", KL_FORM_SHARE},
         {"tensor_active", KL_FORM_SHARE}, {"interval_ns", KL_FORM_COUNT},
         {"start_ns", KL_FORM_COUNT}}},
    [KL_COST] = {"cost", {"sheds_nothing", "sheds_stacks", "sheds_work", "sheds_waits"},
        {{"memory_ns", KL_FORM_COUNT}, {"calls_ns", KL_FORM_COUNT}, {"stacks_ns", KL_FORM_COUNT},
         {"timing_ns", KL_FORM_COUNT}, {"background_ns", KL_FORM_COUNT},
         {"shed_launches", KL_FORM_COUNT}, {"shed_calls", KL_FORM_COUNT}}},
    [KL_PROGRESS] = {"progress", {"moving", "still", "at_error"},
        {STREAM, {"reached_ns", KL_FORM_NONZERO}, {"next_ns", KL_FORM_NONZERO},
         {"stream_thread", KL_FORM_NONZERO}}},
    [KL_NCCL_CALL] = {"nccl", {KL_NCCL_OP_NAMES},
        {STREAM, {"communicator", KL_FORM_ADDRESS}, {"number", KL_FORM_NONZERO},
         {"count", KL_FORM_COUNT}, {"data_type", KL_FORM_COUNT}, {"peer", KL_FORM_COUNT},
         {"rank", KL_FORM_COUNT}, {"size", KL_FORM_NONZERO}}},
    [KL_GPU_FAULT] = {"gpu_fault", {"xid", "double_bit_ecc", "gpu_lost"},
        {[KL_VALUE] = {"xid", KL_FORM_NONZERO}}},
    [KL_INCIDENT] = {"incident", {"oom", "driver_oom", "error", "gpu_fault", "pause", "long_call",
        "tensor_peak", "driver_peak", "peak_owner", "last_call"},
        {{"count", KL_FORM_COUNT}, {"step", KL_FORM_COUNT}, {"bytes", KL_FORM_NONZERO},
         {"detail", KL_FORM_NONZERO}, {"live_bytes", KL_FORM_NONZERO},
         {"reserved_bytes", KL_FORM_NONZERO}}},
    [KL_STACK_SAMPLE] = {"stack_sample", {"stall"},
        {[KL_SAMPLED_THREAD] = {"sampled_thread", KL_FORM_COUNT}, {"native_stack", KL_FORM_STACK},
         {"cpu_ns", KL_FORM_COUNT}}},
    [KL_CPU_WORK] = {"cpu_work", {"gc", "gc_called", "cudnn_plan", "cudnn_search"},
        {[KL_VALUE] = {"generation", KL_FORM_COUNT}}},
    [KL_SETTING] = {"setting", {"set"},
        {[KL_SETTING_NAME] = {"name", KL_FORM_STRING}, {"setting", KL_FORM_STRING}}},
    [KL_RUN_POINT] = {"run_point", {"calling", "working", "sleeping", "collecting"},
        {{"step", KL_FORM_COUNT}, {"launches", KL_FORM_COUNT}, {"name", KL_FORM_STRING}}},
    [KL_LABEL] = {"label", {"parameter", "frozen_parameter", "buffer", "optimizer_state"},
        {[KL_ADDRESS] = {"address", KL_FORM_ADDRESS}, {"module", KL_FORM_MODULE}}},
    [KL_OPERATOR] = {"operator", {"call"}, {[KL_VALUE] = {"name", KL_FORM_OPERATOR_CALL}}},
};
// clang-format on

const char *kl_kind_name(const struct kl_record *record)
{
    return kinds[record->kind].name;
}

const char *kl_op_name(const struct kl_record *record)
{
    const char *name = record->op < MAX_OPS ? kinds[record->kind].op[record->op] : NULL;
    return name ? name : "other";
}

static struct kl_field_name allocator_field(unsigned op, unsigned field)
{
    const struct kl_field_name nothing = {0};
    bool reported = op >= KL_REPORTED_ALLOC;
    if (reported && field == KL_TOTAL_RESERVED)
        return (struct kl_field_name){"reserved_bytes", KL_FORM_COUNT};
    if (reported && (field == KL_STREAM || (field == KL_BYTES && op != KL_REPORTED_OOM)))
        return nothing;
    if (field != KL_BLOCK_BYTES || op == KL_TENSOR_ALLOC || reported)
        return kinds[KL_ALLOCATOR].field[field];
    if (op == KL_ALLOCATOR_OOM)
        return (struct kl_field_name){"device_free_bytes", KL_FORM_COUNT};
    return op == KL_SEGMENT_MAP ? (struct kl_field_name){"page_bytes", KL_FORM_NONZERO} : nothing;
}

/* The first fields are those of the call. */
static struct kl_field_name work_field(const struct kl_record *record, unsigned field)
{
    struct kl_field_name own = kinds[record->kind].field[field];
    if (own.name || field >= KL_WORK_NS || record->op > KL_WORK_MEMSET)
        return own;
    if (record->kind == KL_ACTIVITY && record->op != KL_WORK_KERNEL && field != KL_BYTES)
        return record->op == KL_WORK_COPY && field == KL_WORK_DIRECTION
                   ? (struct kl_field_name){"direction", KL_FORM_DIRECTION}
                   : own;
    return kinds[KL_LAUNCH + record->op].field[field];
}

struct kl_field_name kl_field_name(const struct kl_record *record, unsigned field)
{
    if (record->kind == KL_ALLOCATOR)
        return allocator_field(record->op, field);
    if (record->kind == KL_TIMING || record->kind == KL_ACTIVITY)
        return work_field(record, field);
    if (record->kind == KL_CPU_WORK && record->op >= KL_CPU_CUDNN_PLAN)
        return (struct kl_field_name){0};
    if (record->kind == KL_COUNTER && record->op >= KL_SOURCE_LINE && field == KL_COUNTER_VALUE)
        return (struct kl_field_name){"source_line", KL_FORM_SOURCE_LINE};
    if (record->kind == KL_COUNTER && record->op >= KL_ARGUMENT && field == KL_COUNTER_VALUE)
        return (struct kl_field_name){"address", KL_FORM_ADDRESS};
    if (record->kind == KL_CONTROL && record->op == KL_MEMORY_FRACTION && field == KL_VALUE)
        return (struct kl_field_name){"fraction", KL_FORM_DOUBLE};
    if (record->kind == KL_CONTROL && field == KL_VALUE &&
        (record->op == KL_EMPTY_CACHE || record->op >= KL_POOL_BEGIN))
        return (struct kl_field_name){"pool", KL_FORM_POOL};
    return kinds[record->kind].field[field];
}
