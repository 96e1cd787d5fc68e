#include "libkernalin/sampling/counters/metric_groups.h"

#define OF_PEAK ".avg.pct_of_peak_sustained_elapsed"
#define THREADS_DOING(operation) "smsp__sass_thread_inst_executed_op_" operation "_pred_on.sum"

struct metric {
    uint8_t counter;
    /* Launches of one configuration may differ in their data, so the terms of a ratio share a
     * pass. */
    bool joins_previous;
    const char *name;
    const char *other_name; /* on chips that lack the first */
};

// clang-format off
#define ALONE(counter, name) {counter, false, name, NULL}
#define WITH_IT(counter, name) {counter, true, name, NULL}

static const struct metric metrics[] = {
    ALONE(KL_DRAM_BYTES, "dram__bytes.sum"),
    {KL_DRAM_WRITTEN_BYTES, true, "dram__bytes_write.sum", "dram__bytes_op_write.sum"},
    WITH_IT(KL_DRAM_SHARE, "dram__bytes" OF_PEAK),
    WITH_IT(KL_L2_SECTORS, "lts__t_sectors_srcunit_tex.sum"),
    WITH_IT(KL_L2_SECTOR_SHARE, "lts__t_sectors" OF_PEAK),
    WITH_IT(KL_L2_LOOKUPS, "lts__t_sectors.sum"),
    ALONE(KL_TENSOR_SHARE, "sm__pipe_tensor_cycles_active" OF_PEAK),
    ALONE(KL_ISSUE_SHARE, "sm__issue_active" OF_PEAK),
    WITH_IT(KL_ACTIVE_SHARE, "sm__cycles_active" OF_PEAK),
    WITH_IT(KL_OCCUPANCY, "sm__warps_active.avg.pct_of_peak_sustained_active"),
    ALONE(KL_INSTRUCTIONS, "smsp__inst_executed.sum"),
    WITH_IT(KL_THREAD_INSTRUCTIONS, "smsp__thread_inst_executed_pred_on.sum"),

    ALONE(KL_PATCHED_INSTRUCTIONS, "smsp__sass_inst_executed.sum"),
    WITH_IT(KL_GLOBAL_BYTES, "smsp__sass_data_bytes_mem_global.sum"),
    WITH_IT(KL_LOAD_BYTES, "smsp__sass_data_bytes_mem_global_op_ld.sum"),
    WITH_IT(KL_STORE_BYTES, "smsp__sass_data_bytes_mem_global_op_st.sum"),
    WITH_IT(KL_LOAD_SECTORS, "smsp__sass_l1tex_t_sectors_pipe_lsu_mem_global_op_ld.sum"),
    WITH_IT(KL_STORE_SECTORS, "smsp__sass_l1tex_t_sectors_pipe_lsu_mem_global_op_st.sum"),
    WITH_IT(KL_LOAD_REQUESTS, "smsp__sass_inst_executed_op_global_ld.sum"),
    WITH_IT(KL_STORE_REQUESTS, "smsp__sass_inst_executed_op_global_st.sum"),
    WITH_IT(KL_LOCAL_REQUESTS, "smsp__sass_inst_executed_op_local.sum"),
    ALONE(KL_FP32_ADDS, THREADS_DOING("fadd")),
    WITH_IT(KL_FP32_PRODUCTS, THREADS_DOING("fmul")),
    WITH_IT(KL_FP32_FMAS, THREADS_DOING("ffma")),
    WITH_IT(KL_FP64_ADDS, THREADS_DOING("dadd")),
    WITH_IT(KL_FP64_PRODUCTS, THREADS_DOING("dmul")),
    WITH_IT(KL_FP64_FMAS, THREADS_DOING("dfma")),
    WITH_IT(KL_FP16_ADDS, THREADS_DOING("hadd")),
    WITH_IT(KL_FP16_PRODUCTS, THREADS_DOING("hmul")),
    WITH_IT(KL_FP16_FMAS, THREADS_DOING("hfma")),

    ALONE(KL_L2_TAG_SHARE, "lts__t_tag_requests" OF_PEAK),
    ALONE(KL_L1_DATA_SHARE, "l1tex__data_pipe_lsu_wavefronts" OF_PEAK),
    WITH_IT(KL_L1_WAVEFRONTS, "l1tex__data_pipe_lsu_wavefronts.sum"),
    ALONE(KL_L1_OUTBOUND_SHARE, "l1tex__m_l1tex2xbar_req_cycles_active" OF_PEAK),
    ALONE(KL_SHARED_LOAD_CONFLICTS, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"),
    WITH_IT(KL_SHARED_STORE_CONFLICTS, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum"),
    WITH_IT(KL_SHARED_LOAD_WAVEFRONTS, "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"),
    WITH_IT(KL_SHARED_STORE_WAVEFRONTS, "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum"),
    ALONE(KL_L1_SECTORS, "l1tex__t_sectors.sum"),
    WITH_IT(KL_L1_HITS, "l1tex__t_sectors_lookup_hit.sum"),
    ALONE(KL_LOCAL_LOAD_SECTORS, "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum"),
    WITH_IT(KL_LOCAL_STORE_SECTORS, "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"),
    ALONE(KL_FMA_SHARE, "sm__pipe_fma_cycles_active" OF_PEAK),
    ALONE(KL_ALU_SHARE, "sm__pipe_alu_cycles_active" OF_PEAK),
    ALONE(KL_FP64_SHARE, "sm__pipe_fp64_cycles_active" OF_PEAK),
    ALONE(KL_SPECIAL_SHARE, "sm__inst_executed_pipe_xu" OF_PEAK),
    ALONE(KL_L2_INBOUND_SHARE, "lts__xbar2lts_cycles_active" OF_PEAK),
    {KL_L2_FABRIC_SHARE, false, "lts__ltcfabric2ltc_cycles_active" OF_PEAK, "lts__ltcfabric2lts_cycles_active" OF_PEAK},
    ALONE(KL_L2_HITS, "lts__t_sectors_lookup_hit.sum"),
    ALONE(KL_ATOMIC_SHARE, "lts__d_atomic_input_cycles_active" OF_PEAK),
    WITH_IT(KL_BUSIEST_ATOMIC_SHARE, "lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed"),
};
// clang-format on

static const struct metric *const metrics_end = metrics + sizeof metrics / sizeof *metrics;

static void add(struct kl_metric_group *group, uint8_t counter, const char *name)
{
    group->counter[group->count] = counter;
    group->name[group->count++] = name;
}

static bool try_adding(const struct kl_chip *chip, struct kl_metric_group *group,
                       const struct metric *first, const struct metric *end)
{
    size_t before = group->count;
    bool has_other_names = false;
    if (before + (size_t)(end - first) > KL_MAX_GROUP_METRICS)
        return false;
    for (int other = 0; other <= has_other_names; other++) {
        for (const struct metric *metric = first; metric < end; metric++) {
            has_other_names |= metric->other_name != NULL;
            add(group, metric->counter,
                other && metric->other_name ? metric->other_name : metric->name);
        }
        if (kl_profiler_configure(chip, group->name, group->count, &group->config))
            return true;
        group->count = before;
    }
    return false;
}

static void place(const struct kl_chip *chip, struct kl_plan *plan, const struct metric *first,
                  const struct metric *end)
{
    bool patches = strstr(first->name, "__sass_") != NULL;
    for (struct kl_metric_group *group = plan->group; group < plan->group + plan->count; group++) {
        if (group->patches == patches && try_adding(chip, group, first, end))
            return;
    }
    if (plan->count == KL_MAX_GROUPS)
        return;
    struct kl_metric_group *group = &plan->group[plan->count];
    *group = (struct kl_metric_group){.patches = patches};
    if (!patches)
        add(group, KL_COUNTER_NS, "gpu__time_duration.sum");
    plan->count += try_adding(chip, group, first, end);
}

void kl_plan_groups(const struct kl_chip *chip, struct kl_plan *plan)
{
    plan->count = 0;
    for (const struct metric *first = metrics, *end = NULL; first < metrics_end; first = end) {
        for (end = first + 1; end < metrics_end && end->joins_previous;)
            end++;
        place(chip, plan, first, end);
    }
}

double kl_metric_value(const char *name, double value)
{
    return strstr(name, ".pct") ? value / 100 : value;
}
