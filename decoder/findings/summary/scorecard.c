#include "decoder/findings/summary/scorecard.h"

#include "decoder/findings/kernels/kernel_rule.h"
#include "decoder/findings/memory/memory_rule.h"

/* Over the judged kernels, each as often as it ran. NAN if none has both terms. */
static double ratio_of(const struct kl_rule_input *input,
                       void (*terms)(const struct kl_kernel_stats *, double[2]))
{
    const struct kl_kernel_list *kernels = input->kernels;
    double sum[2] = {0};
    bool is_known = false;
    for (const struct kl_kernel_stats *stats = kernels->stats;
         stats < kernels->stats + kernels->count; stats++) {
        double term[2];
        terms(stats, term);
        if (stats->withheld != KL_JUDGED || isnan(term[0] + term[1]))
            continue;
        is_known = true;
        sum[0] += stats->runs * term[0];
        sum[1] += stats->runs * term[1];
    }
    return is_known ? (sum[1] > 0 ? sum[0] / sum[1] : 0) : NAN;
}

static void coalescing(const struct kl_kernel_stats *stats, double term[2])
{
    term[0] = stats->counter[KL_LOAD_BYTES] + stats->counter[KL_STORE_BYTES];
    term[1] = term[0] == 0 ? 0 : stats->counter[KL_LOAD_SECTORS] + stats->counter[KL_STORE_SECTORS];
}

static void rereading(const struct kl_kernel_stats *stats, double term[2])
{
    term[0] = stats->counter[KL_DRAM_BYTES] - stats->counter[KL_DRAM_WRITTEN_BYTES];
    term[1] = stats->footprint_bytes;
}

static void saturation(const struct kl_kernel_stats *stats, double term[2])
{
    term[0] = stats->counter[KL_DRAM_SHARE] * stats->ns;
    term[1] = stats->ns;
}

static void conflicts(const struct kl_kernel_stats *stats, double term[2])
{
    term[0] = stats->counter[KL_SHARED_LOAD_CONFLICTS] + stats->counter[KL_SHARED_STORE_CONFLICTS];
    term[1] = stats->counter[KL_L1_WAVEFRONTS];
}

/* A tensor-core kernel's tiles do not pass through L1. */
static void spills(const struct kl_kernel_stats *stats, double term[2])
{
    term[0] = stats->counter[KL_LOCAL_LOAD_SECTORS] + stats->counter[KL_LOCAL_STORE_SECTORS];
    term[1] = fmax(stats->counter[KL_L1_SECTORS], stats->counter[KL_L2_SECTORS]);
}

/* Of so few segments, a share only tells how large the allocator makes one. */
#define LEAST_SHARED_BYTES (256 * KL_MIB)

/* Whole free segments are waste only at the peak, which a dump without history does not show. */
static const struct kl_moment *scored_moment(const struct kl_rule_input *input)
{
    return &input->memory->cache.moment[kl_has_only_last_state(input) ? KL_AT_END : KL_AT_PEAK];
}

static uint64_t reserved_bytes(const struct kl_rule_input *input)
{
    return scored_moment(input)->usage.reserved_bytes;
}

static double unused_share(const struct kl_rule_input *input)
{
    bool has_peak = !kl_has_only_last_state(input);
    const struct kl_moment *moment = scored_moment(input);
    uint64_t unused =
        moment->usage.inactive_split_bytes + (has_peak ? moment->usage.reusable_bytes : 0);
    return kl_sees_cache(input) && moment->is_whole && moment->usage.reserved_bytes
               ? (double)unused / (double)moment->usage.reserved_bytes
               : NAN;
}

static double allocations_a_second(const struct kl_rule_input *input)
{
    const struct kl_table *groups = &input->gpu->groups;
    double calls = 0;
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        if (group->name.role == KL_ROLE_MEMORY && !(group->name.traits & KL_RELEASES))
            calls += group->sums[input->time->index].calls;
    }
    return input->time->total_ns > 0 ? calls / input->time->total_ns * KL_SECOND : NAN;
}

static const struct {
    const char *rule;
    const char *label;
    const char *metric;
    const char *unit;
    bool is_share;
    double (*value)(const struct kl_rule_input *input);
    void (*terms)(const struct kl_kernel_stats *stats, double term[2]);
} dimensions[KL_SCORES] = {
    {"fragmentation", "fragmentation", "unused_share", " unused", true, unused_share, NULL},
    {"allocation-churn", "churn", "driver_allocs_per_second", " mallocs/s", false,
     allocations_a_second, NULL},
    {"uncoalesced-access", "coalescing", "bytes_per_sector", " of 32 bytes per sector", false, NULL,
     coalescing},
    {"cache-locality", "locality", "reread_factor", " DRAM reads per byte", false, NULL, rereading},
    {"dram-saturation", "DRAM", "dram_share", " of peak", true, NULL, saturation},
    {"bank-conflicts", "bank conflicts", "conflict_share", " of L1 wavefronts", true, NULL,
     conflicts},
    {"register-spills", "spills", "local_share", " of traffic", true, NULL, spills},
};

void kl_score_device(const struct kl_rule_input *input, const struct kl_check *checks,
                     struct kl_score scores[KL_SCORES])
{
    for (size_t index = 0; index < KL_SCORES; index++) {
        const struct kl_check *check = &checks[kl_rule_named(dimensions[index].rule) - kl_rules];
        bool is_of_kernels = dimensions[index].terms != NULL;
        bool has_answer = check->status == KL_CLEAN || check->status == KL_FOUND;
        double value = is_of_kernels ? ratio_of(input, dimensions[index].terms)
                                     : dimensions[index].value(input);
        struct kl_score *score = &scores[index];
        *score = (struct kl_score){dimensions[index].rule, dimensions[index].label,
                                   dimensions[index].metric, has_answer ? value : NAN,
                                   .status = check->status};
        if (!isnan(score->value) && dimensions[index].value == unused_share &&
            reserved_bytes(input) < LEAST_SHARED_BYTES)
            score->text =
                kl_format(input->arena, "%s unused",
                          kl_bytes((uint64_t)(value * (double)reserved_bytes(input) + 0.5)).text);
        else if (!isnan(score->value))
            score->text =
                kl_format(input->arena, "%s%s",
                          (dimensions[index].is_share ? kl_percent : kl_number)(value).text,
                          dimensions[index].unit);
        else if (!has_answer)
            score->reason = check->reason;
        else if (is_of_kernels && input->kernels->withheld_share[KL_JUDGED] <= 0)
            score->reason = kl_why_no_counters(input);
        else
            score->reason = is_of_kernels ? "no measured kernel shows it"
                                          : "the trace has too little time after warm-up, or "
                                            "events are missing at the peak";
    }
}
