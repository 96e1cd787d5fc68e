/* Private pools of CUDA graphs that hold far more than any one capture needs. */
#include <math.h>

#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

#define WARNING_SHARE 0.25
#define WARNING_BYTES (256 * KL_MIB)
#define INFO_SHARE 0.10
#define INFO_BYTES (64 * KL_MIB)
/* A pool whose first capture needed this share of its largest has been filled largest first. */
#define LARGEST_FIRST_SHARE 0.9

struct holdings {
    uint64_t pools;
    uint64_t captures;
    uint64_t reserved_bytes;
    bool ascends;
    bool predates_window;
};

static struct holdings holdings_at(const struct kl_rule_input *input,
                                   const struct kl_moment *moment)
{
    struct holdings held = {0};
    struct kl_table seen = KL_TABLE_OF(uint64_t);
    for (size_t index = 0; index < moment->segments.count; index++) {
        const struct kl_segment *segment = &moment->segments.item[index];
        const struct kl_pool_use *use = kl_table_find(&input->memory->pools.uses, segment->pool);
        held.reserved_bytes += segment->pool ? segment->bytes : 0;
        if (!segment->pool || !use || kl_table_find(&seen, segment->pool))
            continue;
        kl_table_get(&seen, segment->pool);
        held.pools++;
        held.captures += use->captures;
        held.predates_window |= use->is_older_than_window;
        held.ascends |= use->captures > 1 && (double)use->first_capture_bytes <
                                                 LARGEST_FIRST_SHARE * (double)use->peak_used_bytes;
    }
    kl_table_free(&seen);
    return held;
}

static const char *describe(const struct kl_rule_input *input, const struct holdings *held)
{
    const char *pools = held->pools == 1 ? "one private pool holds"
                                         : kl_format(input->arena, "%s private pools hold",
                                                     kl_number((double)held->pools).text);
    const char *text = kl_format(input->arena, "%s %s", pools, kl_bytes(held->reserved_bytes).text);
    if (held->predates_window)
        return text;
    if (held->captures)
        text = kl_format(input->arena, "%s over %s capture%s", text,
                         kl_number((double)held->captures).text, kl_plural(held->captures));
    return kl_format(input->arena, "%s, of which at most %s was ever in use at once", text,
                     kl_bytes(input->memory->pools.peak_used_bytes).text);
}

static const char *advise(const struct kl_rule_input *input, const struct holdings *held,
                          const char *where)
{
    if (held->pools > 1)
        return kl_format(
            input->arena,
            "If the graphs of %s never run at the same time, capture them into one pool "
            "(torch.cuda.graph(g, pool=...)), largest first",
            where);
    if (held->ascends || !held->captures)
        return kl_format(
            input->arena,
            "Capture the graphs of %s largest first, so that the smaller graphs reuse its blocks",
            where);
    return kl_format(input->arena, "Use fewer distinct tensor sizes in the capture at %s", where);
}

/* A snapshot shows no captures, but several pools are several graphs. */
static bool has_fix(const struct kl_rule_input *input, const struct holdings *held)
{
    if (held->predates_window)
        return false;
    return held->ascends ||
           (held->pools > 1 && (held->captures > 1 || !kl_has(input->trace, KL_DRIVER_CALLS)));
}

static struct kl_check find(const struct kl_rule_input *input)
{
    const struct kl_cache *cache = &input->memory->cache;
    const struct kl_moment *moment =
        &cache->moment[kl_oom_was_of(input, input->rule->name) ? KL_AT_FAILURE : KL_AT_PEAK];
    struct holdings held = holdings_at(input, moment);
    uint64_t needed = input->memory->pools.peak_used_bytes;
    uint64_t gain = held.reserved_bytes > needed ? held.reserved_bytes - needed : 0;
    if (!kl_is_at_least(gain, INFO_SHARE, INFO_BYTES, cache->peak_reserved_bytes))
        return kl_cache_check(input, false);

    bool warns = has_fix(input, &held) && !kl_oom_was_of(input, input->rule->name) &&
                 kl_is_at_least(gain, WARNING_SHARE, WARNING_BYTES, cache->peak_reserved_bytes);
    struct kl_finding *finding = kl_add_finding(input, warns ? KL_WARNING : KL_INFO, KL_MEASURED,
                                                (double)gain / (double)cache->peak_reserved_bytes);
    kl_add_number(&finding->metrics, "gain_bytes", held.predates_window ? NAN : (double)gain);
    kl_add_number(&finding->metrics, "pool_bytes", (double)held.reserved_bytes);
    kl_add_number(&finding->metrics, "needed_bytes", held.predates_window ? NAN : (double)needed);
    kl_add_number(&finding->metrics, "pools", (double)held.pools);
    kl_add_number(&finding->metrics, "captures",
                  held.predates_window || !kl_has(input->trace, KL_DRIVER_CALLS)
                      ? NAN
                      : (double)held.captures);
    kl_add_cache_rows(input, moment, moment == cache->moment ? "At the peak" : "At the failure",
                      &finding->table);
    kl_add_segment_creators(input, moment, KL_PRIVATE_SEGMENTS, &finding->table);
    finding->site = kl_first_known_site(&finding->table);
    finding->title = kl_format(
        input->arena, "CUDA graph pools: %s. Code outside the graphs cannot use that memory.",
        describe(input, &held));
    finding->advice = kl_format(
        input->arena, "%s.%s", advise(input, &held, kl_site_text(input->arena, &finding->site)),
        held.predates_window ? ""
                             : kl_format(input->arena, " Frees up to %s.", kl_bytes(gain).text));
    finding->wont_help = "empty_cache(): a pool is kept while any of its graphs exists.";
    if (held.predates_window)
        return (struct kl_check){
            KL_UNAVAILABLE, "the captures came before the part of the run that this file holds; "
                            "look at a trace or snapshot of the start"};
    return kl_cache_check(input, true);
}

struct kl_check kl_check_graph_pools(const struct kl_rule_input *input)
{
    return kl_sees_cache(input) ? find(input) : kl_cache_check(input, false);
}
