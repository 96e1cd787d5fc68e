/* Tensors that outlive their iteration in reference cycles, until Python's garbage collector frees
 * them in bursts. gc_bursts.h says what counts. */
#include <math.h>

#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

#define WARNING_SHARE 0.15
#define WARNING_BYTES (64 * KL_MIB)
#define INFO_SHARE 0.03
#define INFO_BYTES (16 * KL_MIB)

enum {
    /* Where the garbage collector is not seen, a list that is cleared now and then looks just the
     * same. */
    LEAST_SUSPECTED_BURSTS = 2
};

enum value {
    STALE_BYTES,
    BURSTS,
    ITERATIONS,
};

/* Garbage matters only as far as it was there at the moment. */
static struct kl_lines stale_lines(const struct kl_rule_input *input,
                                   const struct kl_moment *moment)
{
    const struct kl_table *bursts = &input->memory->bursts;
    uint64_t least_bursts = input->memory->process->follows_collector ? 1 : LEAST_SUSPECTED_BURSTS;
    struct kl_table sums_by_stack = KL_STACK_TOTALS;
    for (size_t index = 0; index < moment->blocks.count; index++) {
        const struct kl_cache_block *block = &moment->blocks.item[index];
        const struct kl_burst_row *row = kl_table_find(bursts, block->stack);
        if (!row || row->bursts < least_bursts || kl_was_pending(moment, block))
            continue;
        double *value = kl_total_for(&sums_by_stack, block->stack, 0)->value;
        value[STALE_BYTES] = fmin(value[STALE_BYTES] + (double)block->requested_bytes,
                                  (double)row->most_stale_bytes);
    }
    struct kl_lines lines = kl_lines_of(&sums_by_stack, input->sites);
    for (size_t index = 0; index < sums_by_stack.count; index++) {
        uint32_t stack =
            (uint32_t)((struct kl_stack_total *)kl_table_at(&sums_by_stack, index))->key;
        const struct kl_burst_row *row = kl_table_find(bursts, stack);
        for (struct kl_line *line = lines.line; line < lines.line + kl_shown_count(&lines);
             line++) {
            if (line->site.key != kl_site_of(input->sites, stack).key)
                continue;
            line->value[BURSTS] = fmax(line->value[BURSTS], (double)row->bursts);
            line->value[ITERATIONS] = fmax(line->value[ITERATIONS], (double)row->most_iterations);
        }
    }
    kl_table_free(&sums_by_stack);
    return lines;
}

static void add_lines(const struct kl_rule_input *input, const struct kl_lines *lines,
                      struct kl_evidence_table *table)
{
    table->blamed_line_caption = "Tensors that outlive their iteration";
    for (size_t index = 0; index < kl_shown_count(lines); index++) {
        const double *value = lines->line[index].value;
        struct kl_metrics *metrics = kl_add_blamed_line(
            table, lines->line[index].site,
            kl_format(input->arena, "%s; freed in %s burst%s, up to %s iterations' worth at once",
                      kl_bytes((uint64_t)value[STALE_BYTES]).text, kl_number(value[BURSTS]).text,
                      kl_plural((uint64_t)value[BURSTS]), kl_number(value[ITERATIONS]).text));
        kl_add_number(metrics, "stale_bytes", value[STALE_BYTES]);
        kl_add_number(metrics, "bursts", value[BURSTS]);
        kl_add_number(metrics, "iterations", value[ITERATIONS]);
    }
}

static bool find(const struct kl_rule_input *input)
{
    const struct kl_moment *peak = &input->memory->cache.moment[KL_AT_PEAK];
    bool is_seen = input->memory->process->follows_collector;
    struct kl_lines lines = stale_lines(input, peak);
    uint64_t stale = (uint64_t)lines.total[STALE_BYTES];
    uint64_t used = kl_used_bytes(&peak->usage);
    if (!kl_is_at_least(stale, INFO_SHARE, INFO_BYTES, used))
        return false;

    struct kl_finding *finding = kl_add_finding(
        input, kl_is_at_least(stale, WARNING_SHARE, WARNING_BYTES, used) ? KL_WARNING : KL_INFO,
        is_seen ? KL_MEASURED : KL_ESTIMATED, (double)stale / (double)used);
    kl_add_number(&finding->metrics, "gain_bytes", (double)stale);
    kl_add_number(&finding->metrics, "bursts", lines.line[0].value[BURSTS]);
    kl_add_flag(&finding->metrics, "suspected", !is_seen);
    kl_add_cache_rows(input, peak, "At the peak", &finding->table);
    add_lines(input, &lines, &finding->table);
    finding->site = kl_first_known_site(&finding->table);
    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title = kl_format(
        input->arena,
        "%s: tensors from %s outlive their iteration and are freed in bursts%s. They make up %s of "
        "the %s in use at the peak.",
        is_seen ? "Reference cycles" : "Suspected reference cycles", where,
        is_seen ? " by Python's garbage collector" : "", kl_bytes(stale).text, kl_bytes(used).text);
    finding->advice = kl_format(
        input->arena,
        "Break the reference cycle that holds the tensors from %s, with weakref or by clearing the "
        "reference; torch.utils.viz._cycles.warn_tensor_cycles() finds it.%s Frees %s.",
        where, is_seen ? "" : " If a list holds them, clear it more often.", kl_bytes(stale).text);
    finding->wont_help = "empty_cache() or allocator settings: these tensors are still referenced.";
    return true;
}

struct kl_check kl_check_gc_cycles(const struct kl_rule_input *input)
{
    bool has_signal = input->memory->process->follows_collector || input->run->round;
    if (!kl_sees_cache(input) || kl_has_only_last_state(input))
        return kl_cache_check(input, false);
    if (has_signal)
        return kl_cache_check(input, find(input));
    if (!kl_has(input->trace, KL_PYTHON_GC))
        return (struct kl_check){
            KL_UNAVAILABLE,
            kl_format(input->arena, "this %s shows no steps; record the job with `kernalin run`",
                      input->trace->source.name)};
    if (!kl_fact(&input->trace->names, KL_FACT_PYTHON_VERSION))
        return (struct kl_check){KL_NOTHING_TO_CHECK, "the job did not run Python"};
    return (struct kl_check){KL_UNAVAILABLE, "the trace shows neither steps nor garbage "
                                             "collections; record it again on CPython 3.9 to 3.15"};
}
