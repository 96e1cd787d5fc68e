#include "decoder/findings/memory/oom_cause.h"

#include <math.h>

#include "decoder/findings/memory/large_tensor.h"
#include "decoder/findings/memory/memory_rule.h"

/* At any OOM each cause holds some memory, and the failed allocation is often so small that any of
 * it would do. Below this share the GPU is simply too small. */
#define SIGNIFICANT_SHARE 0.10
/* Where NVML does not say whose it is, this much may be the process's own context. */
#define LARGEST_CONTEXT_BYTES (1536.0 * KL_MIB)
/* For a file that does not give the GPU's size. */
#define LARGEST_GPU_BYTES (512.0 * 1024 * KL_MIB)

static double or_zero(double bytes)
{
    return bytes > 0 ? bytes : 0;
}

/* If the device had the memory and no limit is known, the most that was ever reserved was allowed.
 */
static void measure(const struct kl_rule_input *input, struct kl_oom_case *found)
{
    const struct kl_failed_alloc *failed_alloc = found->failed_alloc;
    double reserved = (double)found->moment->usage.reserved_bytes;
    double request = (double)failed_alloc->bytes;
    double wanted =
        failed_alloc->by_driver
            ? request
            : (double)kl_segment_bytes(&input->memory->process->conf, failed_alloc->bytes);
    double on_gpu = found->breakdown->free_bytes;
    double under_cap = failed_alloc->by_driver ? INFINITY : kl_cap_bytes(input) - reserved;
    double obtainable = or_zero(fmin(on_gpu, under_cap));
    found->is_capped = under_cap < wanted;
    found->knows_limit = obtainable < wanted && !(isnan(on_gpu) && isinf(under_cap));
    if (!found->knows_limit && !failed_alloc->by_driver && !isnan(on_gpu)) {
        found->is_capped = true;
        obtainable = fmin((double)input->memory->cache.peak_reserved_bytes - reserved, wanted - 1);
    } else if (!found->knows_limit) {
        obtainable = 0;
    }
    found->is_estimate = !found->knows_limit;
    found->shortfall_bytes = (request > obtainable ? request : wanted) - obtainable;
    if (found->by_library || !found->breakdown->has_cache)
        found->own_library_bytes = or_zero(found->breakdown->library_bytes);
    found->limit_bytes = reserved + obtainable + found->own_library_bytes -
                         (found->is_capped ? 0 : (double)found->moment->unmapped_bytes);
}

/* A snapshot shows only that something outside the allocator has the rest of the GPU. */
static double neighbour_bytes(const struct kl_rule_input *input, struct kl_oom_case *found)
{
    const struct kl_gpu_breakdown *breakdown = found->breakdown;
    bool keeps_pools = input->memory->process->driver_memory.uses_pools[input->device_index];
    if (!isnan(breakdown->neighbour_bytes))
        return breakdown->neighbour_bytes + (keeps_pools ? 0 : or_zero(breakdown->remainder_bytes));
    if (!kl_has(input->trace, KL_DRIVER_MEMORY))
        return or_zero((double)input->limit_bytes - found->limit_bytes - LARGEST_CONTEXT_BYTES);
    /* With no NVML samples, the driver's error still shows that less was free than was asked for.
     */
    double outside = isnan(breakdown->remainder_bytes)
                         ? breakdown->total_bytes - (double)found->failed_alloc->bytes -
                               breakdown->library_bytes - (double)breakdown->cache.reserved_bytes
                         : breakdown->remainder_bytes;
    return keeps_pools ? 0 : or_zero(outside - LARGEST_CONTEXT_BYTES);
}

/* A retry waits for pending frees, so at the failure they show only as the gaps that they left. */
static bool pending_frees_explain(const struct kl_rule_input *input,
                                  const struct kl_oom_case *found)
{
    const struct kl_cache *cache = &input->memory->cache;
    double pending = (double)cache->moment[KL_AT_BACKLOG].usage.pending_bytes;
    const struct kl_whatif *whatif =
        pending >= SIGNIFICANT_SHARE * found->limit_bytes ? kl_whatif_of(input) : NULL;
    if (!whatif)
        return false;
    struct kl_outcome outcome = kl_replay_with_changes(whatif, KL_FREES_AT_ONCE);
    return kl_gets_past_failure(&outcome);
}

/* Memory that nobody uses counts for the library that was denied it, whatever keeps it idle. */
static void weigh(const struct kl_rule_input *input, struct kl_oom_case *found,
                  double bytes[KL_OOM_CAUSES])
{
    const struct kl_cache_breakdown *usage = &found->moment->usage;
    double idle = (double)usage->reserved_bytes - (double)kl_used_bytes(usage);
    if (!found->is_capped) {
        bytes[KL_OTHER_PROCESS] = neighbour_bytes(input, found);
        bytes[KL_OTHER_LIBRARY] =
            found->breakdown->has_cache ? or_zero(found->breakdown->library_bytes) : 0;
    }
    if (found->by_library) {
        bytes[KL_OTHER_LIBRARY] = fmax(bytes[KL_OTHER_LIBRARY], idle);
        return;
    }
    bytes[KL_PENDING_FREES] = (double)usage->pending_bytes;
    /* Whole segments are left only if a capture forbade the flush. */
    bytes[KL_GRAPH_POOLS] = (double)(usage->private_bytes + usage->reusable_bytes);
    bytes[KL_FRAGMENTATION] = input->memory->cache.reports_only
                                  ? idle
                                  : (double)(usage->inactive_split_bytes + usage->rounding_bytes);
}

static void choose(const struct kl_rule_input *input, struct kl_oom_case *found)
{
    double bytes[KL_OOM_CAUSES] = {0};
    double together = 0;
    weigh(input, found, bytes);
    for (unsigned cause = KL_CAPACITY + 1; cause < KL_OOM_CAUSES; cause++) {
        together += bytes[cause];
        if (bytes[cause] > bytes[found->cause])
            found->cause = cause;
    }
    found->cause_bytes = bytes[found->cause];
    bool is_beyond_limit = found->cause == KL_OTHER_PROCESS ||
                           (found->cause == KL_OTHER_LIBRARY && !found->by_library);
    double whole = found->limit_bytes + (is_beyond_limit ? found->cause_bytes : 0);
    /* A job that has had this much in use before is not too large for the GPU. */
    bool has_fitted = !found->failed_alloc->by_driver &&
                      found->moment->usage.live_bytes + found->failed_alloc->bytes <=
                          input->memory->cache.peak_live_bytes;
    bool is_significant = found->cause_bytes >= SIGNIFICANT_SHARE * whole || has_fitted;
    bool is_outgrown = found->cause_bytes < found->growth.bytes ||
                       (found->cause == KL_FRAGMENTATION &&
                        found->growth.bytes >= SIGNIFICANT_SHARE * found->limit_bytes);
    if (together < found->shortfall_bytes || !is_significant || is_outgrown || found->is_oversized)
        found->cause = KL_CAPACITY;
}

double kl_excess_bytes(const struct kl_oom_case *found)
{
    const struct kl_cache_breakdown *usage = &found->moment->usage;
    double idle = (double)usage->reserved_bytes - (double)usage->live_bytes;
    return found->knows_limit && found->shortfall_bytes > idle ? found->shortfall_bytes - idle
                                                               : NAN;
}

/* Logits and attention scores can outgrow a GPU with no mistake in their shape. */
static bool is_oversized(const struct kl_rule_input *input, const struct kl_moment *moment)
{
    double request = (double)input->memory->failed_alloc.bytes;
    double total = input->memory->total_bytes ? (double)input->memory->total_bytes : INFINITY;
    return request > LARGEST_GPU_BYTES ||
           (request > total && !kl_large_tensor_at(input, moment).is_known_kind);
}

/* The memory was not lost to fragmentation if the step would not have fitted without any, or if
 * every setting that serves this request fails at a later one. */
static bool is_only_postponed(const struct kl_rule_input *input, const struct kl_oom_case *found)
{
    const struct kl_prediction *best = kl_best_setting(input, false);
    if (!found->job.can_replay || !found->job.state.gradient_bytes || found->setting)
        return false;
    struct kl_job_change nothing = {0};
    return (best && kl_gets_past_failure(&best->outcome) &&
            kl_gets_past_failure(&best->other_way)) ||
           (double)kl_try_change(&found->job.program, &nothing).peak_requested_bytes >
               found->limit_bytes;
}

void kl_find_oom_case(const struct kl_rule_input *input, const struct kl_moment *moment,
                      struct kl_oom_case *found)
{
    *found = (struct kl_oom_case){&input->memory->failed_alloc, moment,
                                  kl_gpu_breakdown_at(input, moment, "oom", "At the failure"),
                                  .is_oversized = is_oversized(input, moment)};
    found->by_library =
        found->failed_alloc->by_driver &&
        strcmp(kl_library_name(input, found->failed_alloc->native_stack), KL_PYTORCH) != 0;
    measure(input, found);
    kl_failed_job_read(input, &found->job);
    found->growth = kl_growth_at_failure(input, &found->job, moment);
    if (found->growth.bytes < kl_excess_bytes(found) &&
        found->growth.bytes < SIGNIFICANT_SHARE * found->limit_bytes)
        found->growth = (struct kl_oom_growth){0};
    choose(input, found);
    found->is_estimate |= found->cause == KL_OTHER_PROCESS &&
                          !(found->breakdown->neighbour_bytes >= found->cause_bytes / 2);
    if (found->failed_alloc->by_driver)
        return;
    if (found->cause == KL_FRAGMENTATION && pending_frees_explain(input, found)) {
        found->cause = KL_PENDING_FREES;
        found->cause_bytes = (double)input->memory->cache.moment[KL_AT_BACKLOG].usage.pending_bytes;
    }
    found->setting = kl_lasting_setting(input, &found->job);
    if (found->cause == KL_FRAGMENTATION && is_only_postponed(input, found))
        found->cause = KL_CAPACITY;
    if (found->cause == KL_CAPACITY && found->growth.advice)
        found->setting = NULL;
}
