#include "decoder/findings/summary/scorecard.h"

#include "decoder/findings/kernels/kernel_rule.h"

/* Over the judged kernels, each as often as it ran. NAN if none has both terms. */
static double ratio_of(const struct kl_inquiry *inquiry,
                       void (*terms)(const struct kl_shape *, double[2]))
{
    const struct kl_shapes *shapes = inquiry->shapes;
    double sum[2] = {0};
    bool is_known = false;
    for (const struct kl_shape *shape = shapes->shape; shape < shapes->shape + shapes->count;
         shape++) {
        double term[2];
        terms(shape, term);
        if (shape->withheld != KL_JUDGED || isnan(term[0] + term[1]))
            continue;
        is_known = true;
        sum[0] += shape->runs * term[0];
        sum[1] += shape->runs * term[1];
    }
    return is_known ? (sum[1] > 0 ? sum[0] / sum[1] : 0) : NAN;
}

static void coalescing(const struct kl_shape *shape, double term[2])
{
    term[0] = shape->counter[KL_LOAD_BYTES] + shape->counter[KL_STORE_BYTES];
    term[1] = shape->counter[KL_LOAD_SECTORS] + shape->counter[KL_STORE_SECTORS];
}

static void rereading(const struct kl_shape *shape, double term[2])
{
    term[0] = shape->counter[KL_DRAM_BYTES] - shape->counter[KL_DRAM_WRITTEN_BYTES];
    term[1] = shape->footprint_bytes;
}

static void saturation(const struct kl_shape *shape, double term[2])
{
    term[0] = shape->counter[KL_DRAM_SHARE] * shape->ns;
    term[1] = shape->ns;
}

static void conflicts(const struct kl_shape *shape, double term[2])
{
    term[0] = shape->counter[KL_SHARED_LOAD_CONFLICTS] + shape->counter[KL_SHARED_STORE_CONFLICTS];
    term[1] = shape->counter[KL_L1_WAVEFRONTS];
}

/* A tensor-core kernel's tiles do not pass through L1. */
static void spills(const struct kl_shape *shape, double term[2])
{
    term[0] = shape->counter[KL_LOCAL_LOAD_SECTORS] + shape->counter[KL_LOCAL_STORE_SECTORS];
    term[1] = fmax(shape->counter[KL_L1_SECTORS], shape->counter[KL_L2_SECTORS]);
}

/* Whole free segments are waste only at the peak, which a dump without history does not show. */
static double unused_share(const struct kl_inquiry *inquiry)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    bool has_peak = !kl_has_only_last_state(inquiry);
    const struct kl_moment *moment = &cache->moment[has_peak ? KL_AT_PEAK : KL_AT_END];
    uint64_t unused =
        moment->ledger.stranded_bytes + (has_peak ? moment->ledger.reusable_bytes : 0);
    return kl_sees_cache(inquiry) && moment->is_whole && moment->ledger.reserved_bytes
               ? (double)unused / (double)moment->ledger.reserved_bytes
               : NAN;
}

static double allocations_a_second(const struct kl_inquiry *inquiry)
{
    const struct kl_table *sources = &inquiry->device->timeline.sources;
    double calls = 0;
    for (size_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        if (source->name.role == KL_ROLE_MEMORY && !(source->name.traits & KL_RELEASES))
            calls += source->sums[inquiry->time->index].calls;
    }
    return inquiry->time->total_ns > 0 ? calls / inquiry->time->total_ns * KL_SECOND : NAN;
}

static const struct {
    const char *rule;
    const char *label;
    const char *metric;
    const char *unit;
    bool is_share;
    double (*value)(const struct kl_inquiry *inquiry);
    void (*terms)(const struct kl_shape *shape, double term[2]);
} dimensions[KL_SCORES] = {
    {"fragmentation", "fragmentation", "unused_share", " unused", true, unused_share, NULL},
    {"allocation-churn", "churn", "driver_allocs_per_second", " driver allocations a second", false,
     allocations_a_second, NULL},
    {"uncoalesced-access", "coalescing", "bytes_per_sector", " of 32 bytes used", false, NULL,
     coalescing},
    {"cache-locality", "locality", "reread_factor", " DRAM reads a byte", false, NULL, rereading},
    {"dram-saturation", "DRAM", "dram_share", " of peak", true, NULL, saturation},
    {"bank-conflicts", "bank conflicts", "conflict_share", " of L1's turns", true, NULL, conflicts},
    {"register-spills", "spills", "local_share", " of traffic", true, NULL, spills},
};

void kl_score_device(const struct kl_inquiry *inquiry, const struct kl_check *checks,
                     struct kl_score scores[KL_SCORES])
{
    for (size_t index = 0; index < KL_SCORES; index++) {
        const struct kl_check *check = checks;
        while (strcmp(kl_rules[check - checks].name, dimensions[index].rule) != 0)
            check++;
        bool is_of_kernels = dimensions[index].terms != NULL;
        bool has_answer = check->status == KL_CLEAN || check->status == KL_FOUND;
        double value = is_of_kernels ? ratio_of(inquiry, dimensions[index].terms)
                                     : dimensions[index].value(inquiry);
        struct kl_score *score = &scores[index];
        *score = (struct kl_score){dimensions[index].rule, dimensions[index].label,
                                   dimensions[index].metric, has_answer ? value : NAN,
                                   .status = check->status};
        if (!isnan(score->value))
            score->text =
                kl_format(inquiry->arena, "%s%s",
                          (dimensions[index].is_share ? kl_percent : kl_number)(value).text,
                          dimensions[index].unit);
        else if (!has_answer)
            score->reason = check->reason;
        else if (is_of_kernels && inquiry->shapes->withheld_share[KL_JUDGED] <= 0)
            score->reason = kl_why_no_counters(inquiry);
        else
            score->reason = is_of_kernels
                                ? "no measured kernel shows it"
                                : "the trace has too little steady time, or no whole peak";
    }
}
