#include "decoder/findings/memory/oom_cause.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"

/* A full card always has some memory stranded, and some in other hands, and the last request is
 * often so small that any of it would do. Below this share the card is simply too small. */
#define SIGNIFICANT_SHARE 0.10
/* Where the counters do not say whose it is, this much may be the process's own context. */
#define LARGEST_CONTEXT_BYTES (1536.0 * KL_MIB)

static double or_zero(double bytes)
{
    return bytes > 0 ? bytes : 0;
}

/* If the device had the memory and no limit is known, the most that was ever reserved was allowed.
 */
static void measure(const struct kl_inquiry *inquiry, struct kl_oom_case *found)
{
    const struct kl_refusal *refusal = found->refusal;
    double reserved = (double)found->moment->ledger.reserved_bytes;
    double request = (double)refusal->bytes;
    double wanted = refusal->by_driver
                        ? request
                        : (double)kl_segment_bytes(&inquiry->model->conf, refusal->bytes);
    double on_card = found->account->free_bytes;
    double under_cap = refusal->by_driver ? INFINITY : kl_cap_bytes(inquiry) - reserved;
    double obtainable = or_zero(fmin(on_card, under_cap));
    found->is_capped = under_cap < wanted;
    found->knows_limit = obtainable < wanted && !(isnan(on_card) && isinf(under_cap));
    if (!found->knows_limit && !refusal->by_driver && !isnan(on_card)) {
        found->is_capped = true;
        obtainable =
            fmin((double)inquiry->device->cache.peak_reserved_bytes - reserved, wanted - 1);
    } else if (!found->knows_limit) {
        obtainable = 0;
    }
    found->is_estimate = !found->knows_limit;
    found->shortfall_bytes = (request > obtainable ? request : wanted) - obtainable;
    found->limit_bytes =
        reserved + obtainable +
        (found->by_library || !found->account->has_cache ? or_zero(found->account->library_bytes)
                                                         : 0);
}

/* A snapshot shows only that something outside the allocator has the rest of the card. */
static double neighbour_bytes(const struct kl_inquiry *inquiry, struct kl_oom_case *found)
{
    const struct kl_account *account = found->account;
    bool keeps_pools = inquiry->model->driver_memory.uses_pools[inquiry->device_index];
    if (!isnan(account->neighbour_bytes))
        return account->neighbour_bytes + (keeps_pools ? 0 : or_zero(account->remainder_bytes));
    if (inquiry->model->trace->snapshot)
        return or_zero((double)inquiry->limit_bytes - found->limit_bytes - LARGEST_CONTEXT_BYTES);
    /* With no counters at all, a denial still shows that less was free than was asked for. */
    double outside = isnan(account->remainder_bytes)
                         ? account->total_bytes - (double)found->refusal->bytes -
                               account->library_bytes - (double)account->cache.reserved_bytes
                         : account->remainder_bytes;
    return keeps_pools ? 0 : or_zero(outside - LARGEST_CONTEXT_BYTES);
}

/* A flush waits for pending frees, so at the failure they show only as what they left stranded. */
static bool pending_frees_explain(const struct kl_inquiry *inquiry, const struct kl_oom_case *found)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    double pending = (double)cache->moment[KL_AT_BACKLOG].ledger.pending_bytes;
    const struct kl_whatif *whatif =
        pending >= SIGNIFICANT_SHARE * found->limit_bytes ? kl_whatif_of(inquiry) : NULL;
    if (!whatif)
        return false;
    struct kl_outcome outcome = kl_suppose(whatif, KL_FREES_AT_ONCE);
    return kl_gets_past_failure(&outcome);
}

/* Memory that nobody uses counts for the library that was denied it, whatever keeps it idle. */
static void weigh(const struct kl_inquiry *inquiry, struct kl_oom_case *found,
                  double bytes[KL_OOM_CAUSES])
{
    const struct kl_ledger *ledger = &found->moment->ledger;
    double idle = (double)ledger->reserved_bytes - (double)kl_used_bytes(ledger);
    if (!found->is_capped) {
        bytes[KL_OTHER_PROCESS] = neighbour_bytes(inquiry, found);
        bytes[KL_OTHER_LIBRARY] =
            found->account->has_cache ? or_zero(found->account->library_bytes) : 0;
    }
    if (found->by_library) {
        bytes[KL_OTHER_LIBRARY] = fmax(bytes[KL_OTHER_LIBRARY], idle);
        return;
    }
    bytes[KL_PENDING_FREES] = (double)ledger->pending_bytes;
    /* Whole segments are left only if a capture forbade the flush. */
    bytes[KL_GRAPH_POOLS] = (double)(ledger->private_bytes + ledger->reusable_bytes);
    bytes[KL_FRAGMENTATION] = inquiry->device->cache.reports_only
                                  ? idle
                                  : (double)(ledger->stranded_bytes + ledger->rounding_bytes);
}

static void choose(const struct kl_inquiry *inquiry, struct kl_oom_case *found)
{
    double bytes[KL_OOM_CAUSES] = {0};
    double together = 0;
    weigh(inquiry, found, bytes);
    for (unsigned cause = KL_CAPACITY + 1; cause < KL_OOM_CAUSES; cause++) {
        together += bytes[cause];
        if (bytes[cause] > bytes[found->cause])
            found->cause = cause;
    }
    found->cause_bytes = bytes[found->cause];
    bool is_beyond_limit = found->cause == KL_OTHER_PROCESS ||
                           (found->cause == KL_OTHER_LIBRARY && !found->by_library);
    double whole = found->limit_bytes + (is_beyond_limit ? found->cause_bytes : 0);
    /* A job that has had this much in use before is not too large for the card. */
    bool has_fitted =
        !found->refusal->by_driver && found->moment->ledger.live_bytes + found->refusal->bytes <=
                                          inquiry->device->cache.peak_live_bytes;
    bool is_significant = found->cause_bytes >= SIGNIFICANT_SHARE * whole || has_fitted;
    if (together < found->shortfall_bytes || !is_significant ||
        found->cause_bytes < kl_growth_found(inquiry))
        found->cause = KL_CAPACITY;
}

struct kl_oom_case kl_oom_case_of(const struct kl_inquiry *inquiry, const struct kl_moment *moment)
{
    struct kl_oom_case found = {&inquiry->device->refusal, moment,
                                .account = kl_account_at(inquiry, moment, "oom", "At the failure")};
    found.by_library =
        found.refusal->by_driver &&
        strcmp(kl_library_name(inquiry, found.refusal->native_stack), "PyTorch") != 0;
    measure(inquiry, &found);
    choose(inquiry, &found);
    found.is_estimate |= found.cause == KL_OTHER_PROCESS &&
                         !(found.account->neighbour_bytes >= found.cause_bytes / 2);
    if (found.refusal->by_driver)
        return found;
    if (found.cause == KL_FRAGMENTATION && pending_frees_explain(inquiry, &found)) {
        found.cause = KL_PENDING_FREES;
        found.cause_bytes =
            (double)inquiry->device->cache.moment[KL_AT_BACKLOG].ledger.pending_bytes;
    }
    const struct kl_prediction *best = kl_best_setting(inquiry, false);
    if (best && kl_gets_past_failure(&best->outcome) && kl_gets_past_failure(&best->other_way))
        found.setting = best;
    return found;
}
