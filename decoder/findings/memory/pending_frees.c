/* Memory that the program has freed, but that waits for another stream after record_stream(). */
#include <math.h>

#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

/* Overlapping a copy with compute keeps a few batches in flight, and is meant to. */
#define WARNING_SHARE 0.25
#define WARNING_BYTES (256 * KL_MIB)
#define INFO_SHARE 0.10
#define INFO_BYTES (64 * KL_MIB)

enum {
    WARNING_BLOCKS = 6 /* of one line */
};

static void add_waiters(const struct kl_rule_input *input, const struct kl_lines *waiters,
                        struct kl_evidence_table *table)
{
    table->blamed_line_caption = "Lines that created the waiting tensors";
    for (size_t index = 0; index < kl_shown_count(waiters); index++) {
        const double *value = waiters->line[index].value;
        struct kl_metrics *metrics = kl_add_blamed_line(
            table, waiters->line[index].site,
            kl_holding_text(input, value[KL_OWNER_BYTES], value[KL_OWNER_BLOCKS], "tensor"));
        kl_add_number(metrics, "pending_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "blocks", value[KL_OWNER_BLOCKS]);
    }
}

static double longest_wait_ns(const struct kl_moment *moment)
{
    int64_t longest = 0;
    for (size_t index = 0; index < moment->blocks.count; index++) {
        const struct kl_cache_block *block = &moment->blocks.item[index];
        if (kl_was_pending(moment, block) && block->waited_ns > longest)
            longest = block->waited_ns;
    }
    return longest ? (double)longest : NAN;
}

static bool find(const struct kl_rule_input *input)
{
    const struct kl_cache *cache = &input->memory->cache;
    const struct kl_moment *backlog = &cache->moment[KL_AT_BACKLOG];
    uint64_t reserved = cache->peak_reserved_bytes;
    uint64_t pending = backlog->usage.pending_bytes;
    if (!kl_is_at_least(pending, INFO_SHARE, INFO_BYTES, reserved))
        return false;
    uint64_t gain = kl_supposed_gain(input, KL_FREES_AT_ONCE,
                                     cache->peak_used_bytes - cache->peak_allocated_bytes);
    if (!kl_is_at_least(gain, INFO_SHARE, INFO_BYTES, reserved))
        return false;

    struct kl_lines waiters = kl_waiters_at(backlog, input->sites);
    bool warns = kl_is_at_least(gain, WARNING_SHARE, WARNING_BYTES, reserved) && waiters.count &&
                 waiters.line[0].value[KL_OWNER_BLOCKS] >= WARNING_BLOCKS &&
                 !kl_oom_was_of(input, input->rule->name);
    double wait_ns = longest_wait_ns(backlog);
    struct kl_finding *finding = kl_add_finding(input, warns ? KL_WARNING : KL_INFO, KL_MEASURED,
                                                (double)gain / (double)reserved);
    kl_add_number(&finding->metrics, "gain_bytes", (double)gain);
    kl_add_number(&finding->metrics, "pending_bytes", (double)pending);
    kl_add_number(&finding->metrics, "reserved_bytes", (double)backlog->usage.reserved_bytes);
    kl_add_number(&finding->metrics, "blocks", waiters.total[KL_OWNER_BLOCKS]);
    kl_add_number(&finding->metrics, "longest_wait_ns", wait_ns);
    kl_add_cache_rows(input, backlog, "When the most was waiting", &finding->table);
    add_waiters(input, &waiters, &finding->table);
    finding->site = kl_first_known_site(&finding->table);
    finding->title = kl_format(
        input->arena,
        "Pending frees: %s of the %s reserved had been freed but was still waiting on another "
        "stream%s; most was allocated at %s. This is not fragmentation.",
        kl_bytes(pending).text, kl_bytes(backlog->usage.reserved_bytes).text,
        isnan(wait_ns) ? "" : kl_format(input->arena, " (for up to %s)", kl_time(wait_ns).text),
        kl_site_text(input->arena, &finding->site));
    finding->advice = kl_format(input->arena, "%s. Frees up to %s.",
                                kl_pending_advice(input, &finding->site), kl_bytes(gain).text);
    finding->wont_help =
        "allocator settings: none lets a block be reused before its stream has finished.";
    return true;
}

struct kl_check kl_check_pending_frees(const struct kl_rule_input *input)
{
    return kl_cache_check(input, kl_sees_cache(input) && find(input));
}
