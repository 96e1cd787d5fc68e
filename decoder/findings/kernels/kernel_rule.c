#include "decoder/findings/kernels/kernel_rule.h"

#define WARNING_SHARE 0.05
#define INFO_SHARE 0.01
/* A kernel that would save less than this of its own time has no fault to speak of. */
#define LEAST_GAIN 0.1
/* Of the kernels' time, for a rule to call the job clean. */
#define LEAST_SEEN_SHARE 0.7
#define LEAST_LINE_SHARE 0.1

enum {
    MAX_FINDINGS = 8,
};

struct family {
    uint64_t key;
    double gain_share;
    double time_share;
    size_t count;
    const struct kl_kernel_stats
        *stats[KL_MAX_BLAMED_LINES + 1]; /* those with most to save, in order */
    double stats_gain[KL_MAX_BLAMED_LINES + 1];
    struct kl_diagnosis diagnosis; /* of the first */
};

static uint64_t add_to_family(struct kl_table *families, const struct kl_kernel_stats *stats,
                              const struct kl_diagnosis *diagnosis)
{
    uint64_t kind = 4 | diagnosis->is_static | diagnosis->is_minor << 1;
    struct family *family = kl_table_get(
        families, (diagnosis->family ? diagnosis->family << 32 : stats->name_id) << 3 | kind);
    double gain = diagnosis->gain * stats->share;
    size_t place = family->count < KL_MAX_BLAMED_LINES ? family->count : KL_MAX_BLAMED_LINES;
    for (; place && family->stats_gain[place - 1] < gain; place--) {
        family->stats[place] = family->stats[place - 1];
        family->stats_gain[place] = family->stats_gain[place - 1];
    }
    family->stats[place] = stats;
    family->stats_gain[place] = gain;
    if (!place)
        family->diagnosis = *diagnosis;
    family->count++;
    family->gain_share += gain;
    family->time_share += stats->share;
    return family->key;
}

static const char *name_of(const struct kl_rule_input *input, const struct kl_kernel_stats *stats)
{
    return stats->name ? kl_clip(input->arena, stats->name, KL_KERNEL_NAME_COLUMNS)
                       : "an unnamed kernel";
}

static const char *time_text(const struct kl_rule_input *input, double share)
{
    return input->kernels->shares_are_of_work
               ? kl_format(input->arena, "%s of the GPU's work", kl_percent(share).text)
               : kl_time_gain_text(input, share);
}

static const char *gain_text(const struct kl_rule_input *input, const struct family *family,
                             double share)
{
    if (isnan(family->gain_share) || family->gain_share <= 0)
        return "";
    if (share < INFO_SHARE)
        return " That saves no time yet, because the GPU waits for the CPU.";
    return kl_format(input->arena, " Saves up to %s.", time_text(input, share));
}

static void fill_table(const struct kl_rule_input *input, const struct family *family,
                       struct kl_evidence_table *out)
{
    struct kl_arena *arena = input->arena;
    const struct kl_kernel_stats *first = family->stats[0];
    if (first->withheld == KL_JUDGED) {
        out->caption =
            kl_format(arena, "Throughput as a share of peak (GPU %u, %s per launch; limited by %s)",
                      input->device_index, kl_time(first->counter[KL_COUNTER_NS]).text,
                      kl_limiter_label(first->limiter));
        for (unsigned unit = 0; unit < KL_UNITS; unit++) {
            if (!isnan(first->unit_share[unit]))
                kl_add_row(out, kl_limiter_label(unit),
                           kl_keep(arena, kl_percent(first->unit_share[unit]).text), NULL);
        }
    }
    out->blamed_line_caption = "Launched from";
    for (size_t index = 0; index < family->count && index < KL_MAX_BLAMED_LINES; index++) {
        const struct kl_kernel_stats *stats = family->stats[index];
        const char *weight = isnan(stats->share)
                                 ? "not timed"
                                 : kl_format(arena, "%s of the %s", kl_percent(stats->share).text,
                                             input->kernels->shares_are_of_work ? "work" : "time");
        struct kl_metrics *metrics = kl_add_blamed_line(
            out, stats->site,
            stats->name_id == first->name_id
                ? weight
                : kl_format(arena, "%s, %s", weight,
                            kl_clip(arena, name_of(input, stats), KL_KERNEL_NAME_COLUMNS * 2 / 3)));
        kl_add_text(metrics, "kernel", stats->name);
        kl_add_number(metrics, "time_share", stats->share);
        kl_add_number(metrics, "gain_share", family->stats_gain[index]);
    }
}

static void add_metrics(const struct kl_rule_input *input, const struct family *family,
                        double share, struct kl_metrics *metrics)
{
    const struct kl_kernel_stats *first = family->stats[0];
    *metrics = family->diagnosis.metrics;
    kl_add_number(metrics, "gain_share", share);
    kl_add_rate(input, metrics, "gain_ms",
                input->kernels->shares_are_of_work ? NAN : share / KL_MS);
    kl_add_number(metrics, "kernel_gain_share", family->diagnosis.gain);
    kl_add_number(metrics, "time_share", family->time_share);
    kl_add_number(metrics, "kernel_ns", round(first->ns));
    kl_add_text(metrics, "limiter", kl_limiter_name(first->limiter));
    kl_add_number(metrics, "roof_share", first->roof_share);
    kl_add_flag(metrics, "is_vendors", first->is_vendors);
}

/* A line of a header, such as atomicAdd's, gives way to the kernel's own. */
static struct kl_site source_line_of(const struct kl_rule_input *input, uint32_t frame)
{
    const struct kl_name *name = kl_frame(&input->trace->names, frame);
    struct kl_place place = kl_place_of(input->sites, frame);
    if (name && name->frame.caller && !kl_is_users(input->sites, &place))
        frame = name->frame.caller;
    struct kl_site site = kl_site_of(input->sites, frame);
    return kl_is_users(input->sites, &site.place) ? site : (struct kl_site){0};
}

/* Adds the kernel's own lines after those that launch it, and returns the first of them, or NULL.
 */
static const char *add_source_lines(const struct kl_rule_input *input,
                                    const uint64_t lines[KL_LINES_PER_CAUSE],
                                    struct kl_finding *finding)
{
    const char *first = NULL;
    for (size_t rank = 0; rank < KL_LINES_PER_CAUSE; rank++) {
        struct kl_site site = source_line_of(input, (uint32_t)lines[rank]);
        double share = fmin((double)(lines[rank] >> 32) / KL_WHOLE_SHARE, 1);
        if (!site.key || share < LEAST_LINE_SHARE)
            continue;
        if (finding->table.blamed_line_count == KL_MAX_BLAMED_LINES && !first)
            finding->table.blamed_line_count--;
        if (finding->table.blamed_line_count < KL_MAX_BLAMED_LINES)
            kl_add_number(
                kl_add_blamed_line(&finding->table, site,
                                   kl_format(input->arena, "inside the kernel: %s of this",
                                             kl_percent(share).text)),
                "kernel_line_share", share);
        first = first ? first : kl_where(input->arena, &site.place);
    }
    if (first)
        finding->table.blamed_line_caption = "Launched from, and the kernel's own lines";
    return first;
}

/* Returns whether it is a warning. */
static bool report(const struct kl_rule_input *input, const struct kl_kernel_rule *rule,
                   const struct family *family)
{
    const struct kl_diagnosis *diagnosis = &family->diagnosis;
    const struct kl_kernel_stats *first = family->stats[0];
    double share = family->gain_share > input->kernels->most_gain_share
                       ? input->kernels->most_gain_share
                       : family->gain_share;
    share *= input->time->stepping_share;
    bool warns = share >= WARNING_SHARE && !diagnosis->is_minor;
    struct kl_finding *finding =
        kl_add_finding(input, warns ? KL_WARNING : KL_INFO,
                       diagnosis->is_static ? KL_STATIC : KL_MEASURED, isnan(share) ? 0 : share);
    finding->site = first->site;
    finding->kernel = first->name;
    finding->wont_help = diagnosis->wont_help;
    add_metrics(input, family, share, &finding->metrics);
    fill_table(input, family, &finding->table);
    const char *where = kl_site_text(input->arena, &first->site);
    const char *inside =
        rule->line_cause ? add_source_lines(input, first->source_line[*rule->line_cause], finding)
                         : NULL;
    const char *kernel = name_of(input, first);
    kl_add_text(&finding->metrics, "kernel_line", inside);
    finding->title =
        kl_format(input->arena, "%s: %s%s%s %s.", diagnosis->heading, kernel,
                  first->site.key ? " at " : "", first->site.key ? where : "", diagnosis->symptom);
    finding->advice =
        kl_format(input->arena, "%s %s, %s.%s", first->is_vendors && first->site.key ? "At" : "In",
                  first->is_vendors && first->site.key ? where
                  : inside ? kl_format(input->arena, "%s, at %s", kernel, inside)
                           : kernel,
                  diagnosis->advice, gain_text(input, family, share));
    return warns;
}

static int largest_gain_first(const void *left, const void *right)
{
    const struct family *one = left;
    const struct family *other = right;
    int order = KL_DESCENDING(fmax(one->gain_share, 0), fmax(other->gain_share, 0));
    return order ? order : KL_DESCENDING(other->stats[0], one->stats[0]);
}

static size_t report_all(const struct kl_rule_input *input, const struct kl_kernel_rule *rule,
                         struct kl_table *families, const uint64_t *family_of)
{
    size_t count = 0;
    kl_sort(families->entries, families->count, sizeof(struct family), largest_gain_first);
    for (size_t index = 0; index < families->count && count < MAX_FINDINGS; index++) {
        const struct family *family = kl_table_at(families, index);
        if (family->diagnosis.is_fact ? family->time_share < WARNING_SHARE
                                      : family->gain_share < INFO_SHARE)
            continue;
        bool warns = report(input, rule, family);
        for (size_t kernel = 0; warns && kernel < input->kernels->count; kernel++)
            input->kernels->stats[kernel].is_warned_of |= family_of[kernel] == family->key;
        count++;
    }
    kl_table_free(families);
    return count;
}

const char *kl_why_no_counters(const struct kl_rule_input *input)
{
    static const char *const reasons[KL_WITHHELD_KINDS] = {
        [KL_NOT_MEASURED] = "is in kernels that were not measured; let each run 12 times or more, "
                            "and allow more KERNALIN_COUNTER_SECONDS if a note says so",
        [KL_ONLY_IN_GRAPH] = "is in CUDA graphs, which are not measured; run 12 steps without them "
                             "first",
        [KL_TOO_SHORT] = "is in kernels under 20 us, which are too short to judge",
        [KL_UNEVEN] = "is in kernels whose launches differ too much to be compared",
        [KL_WAITS] = "is in collectives, which are not measured",
    };
    const double *share = input->kernels->withheld_share;
    const char *state = kl_fact(&input->trace->names, KL_FACT_COUNTERS);
    unsigned most = KL_NOT_MEASURED;
    if (!state)
        return KL_NEEDS_COUNTERS;
    if (strcmp(state, KL_COUNTERS_ON) != 0)
        return kl_format(input->arena, "no hardware counters: %s", state);
    if (!input->kernels->count)
        return "the job launched no kernel";
    for (unsigned kind = most; kind < KL_WITHHELD_KINDS; kind++)
        most = share[kind] > share[most] ? kind : most;
    return kl_format(input->arena, "%s of the kernels' time %s", kl_percent(share[most]).text,
                     reasons[most]);
}

static struct kl_check without_finding(const struct kl_rule_input *input,
                                       const struct kl_kernel_rule *rule, double unseen_part)
{
    const double *share = input->kernels->withheld_share;
    double seen_share = share[KL_JUDGED] / (1 - share[KL_WAITS]);
    if (!(seen_share >= LEAST_SEEN_SHARE))
        return (struct kl_check){
            kl_fact(&input->trace->names, KL_FACT_COUNTERS) ? KL_UNAVAILABLE : KL_NOTHING_TO_CHECK,
            kl_why_no_counters(input)};
    if (seen_share * (1 - unseen_part) < LEAST_SEEN_SHARE)
        return (struct kl_check){
            KL_UNAVAILABLE,
            kl_format(input->arena, "%s of the kernels' time is in kernels that %s",
                      kl_percent(seen_share * unseen_part).text,
                      rule->unseen ? rule->unseen
                                   : "were measured only in part; let each run 12 times or more")};
    return (struct kl_check){KL_CLEAN, ""};
}

struct kl_check kl_check_kernels(const struct kl_rule_input *input,
                                 const struct kl_kernel_rule *rule)
{
    const struct kl_kernel_list *kernels = input->kernels;
    struct kl_table families = KL_TABLE_OF(struct family);
    double share[KL_FAULTY + 1] = {0};
    uint64_t family_of[KL_MAX_KERNELS] = {0};
    for (struct kl_kernel_stats *stats = kernels->stats; stats < kernels->stats + kernels->count;
         stats++) {
        struct kl_diagnosis diagnosis = {.gain = NAN, .is_static = stats->withheld != KL_JUDGED};
        enum kl_verdict verdict = KL_HEALTHY;
        if (stats->withheld == KL_JUDGED) {
            verdict = rule->judge(input, stats, &diagnosis);
            share[verdict] += stats->share;
        } else if (rule->suspect && stats->withheld != KL_WAITS &&
                   stats->withheld != KL_TOO_SHORT) {
            verdict = rule->suspect(input, stats, &diagnosis) ? KL_FAULTY : KL_HEALTHY;
        }
        if (verdict != KL_FAULTY || !(diagnosis.is_fact || diagnosis.gain >= LEAST_GAIN) ||
            ((rule->yields || stats->is_vendors) && stats->is_warned_of))
            continue;
        stats->is_wasteful |= !rule->yields;
        diagnosis.is_minor |= stats->is_warned_of;
        family_of[stats - kernels->stats] = add_to_family(&families, stats, &diagnosis);
    }
    if (report_all(input, rule, &families, family_of))
        return (struct kl_check){KL_FOUND, ""};
    return without_finding(input, rule,
                           share[KL_UNMEASURED] /
                               (share[KL_HEALTHY] + share[KL_UNMEASURED] + share[KL_FAULTY]));
}
