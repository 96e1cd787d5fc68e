/* Reserved memory that holds no tensor at a moment when it matters: gaps in split segments, or
 * left behind in whole ones by sizes that keep changing. */
#include <math.h>

#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

/* Healthy training jobs have up to about 15% in such gaps at their peak. */
#define WARNING_SHARE 0.20
#define INFO_SHARE 0.10
/* A few part-used 20 MiB segments are normal at any size of job. */
#define WARNING_BYTES (128 * KL_MIB)
#define INFO_BYTES (64 * KL_MIB)
/* Whole free segments go back under pressure, so it takes more of them. They are a warning only if
 * the cache went on growing after warm-up, as that of a job with fixed shapes does not. */
#define IDLE_SHARE 0.25
#define IDLE_BYTES (256 * KL_MIB)

enum {
    LEAST_LATE_SEGMENTS = 4,
    LEAST_REQUESTS = 200, /* fewer are no loop */
};

enum kind {
    INACTIVE_SPLIT_AT_PEAK,
    INACTIVE_SPLIT_AT_RETRY,
    INACTIVE_SPLIT_AT_FAILURE,
    IDLE_AT_PEAK,
};

struct fragmentation {
    enum kind kind;
    enum kl_severity severity;
    uint64_t ceiling_bytes; /* the most that any fix could free */
    const struct kl_prediction *setting;
};

static const struct kl_moment *moment_of(const struct kl_rule_input *input, enum kind kind)
{
    static const enum kl_moment_kind moments[] = {KL_AT_PEAK, KL_AT_RETRY, KL_AT_FAILURE,
                                                  KL_AT_PEAK};
    return &input->memory->cache.moment[moments[kind]];
}

/* No allocator can reserve less than was in use. After a wrap, the most may have come earlier. */
static uint64_t avoidable_of(const struct kl_rule_input *input, uint64_t bytes)
{
    const struct kl_cache *cache = &input->memory->cache;
    const struct kl_trace *trace = input->trace;
    uint64_t needed = cache->peak_used_bytes > cache->earlier_used_bytes
                          ? cache->peak_used_bytes
                          : cache->earlier_used_bytes;
    bool saw_all = !kl_starts_mid_run(trace) && !cache->was_ever_invalid;
    for (size_t index = 0; !saw_all && index < trace->history.bucket_count; index++) {
        if (trace->history.bucket[index].most_live_bytes > needed)
            needed = trace->history.bucket[index].most_live_bytes;
    }
    uint64_t avoidable =
        cache->peak_reserved_bytes > needed ? cache->peak_reserved_bytes - needed : 0;
    return bytes < avoidable ? bytes : avoidable;
}

static int64_t warm_up_end_ns(const struct kl_rule_input *input)
{
    const struct kl_trace *trace = input->trace;
    for (size_t index = 0; kl_starts_mid_run(trace) && index < trace->history.bucket_count;
         index++) {
        if (trace->history.bucket[index].steps)
            return (int64_t)fmin((double)(index + 1) * (double)trace->history.bucket_ticks *
                                     trace->ns_per_tick,
                                 0x1p62);
    }
    return input->run->second_step_ns;
}

/* With no steps to go by, warm-up is the first tenth of the allocator's events. */
static bool grew_after_warm_up(const struct kl_rule_input *input, uint64_t saved_bytes)
{
    const struct kl_moment *peak = moment_of(input, IDLE_AT_PEAK);
    int64_t settled_ns = warm_up_end_ns(input);
    uint64_t count = 0;
    uint64_t bytes = 0;
    for (size_t index = 0; index < peak->segments.count; index++) {
        const struct kl_segment *segment = &peak->segments.item[index];
        bool is_late = input->run->optimizer_steps
                           ? settled_ns && segment->born_ns > settled_ns
                           : segment->born > input->memory->cache.ordinal / 10;
        count += is_late && segment->bytes > KL_SMALL_SEGMENT_BYTES;
        bytes += is_late ? segment->bytes : 0;
    }
    return count >= LEAST_LATE_SEGMENTS && 2 * bytes >= saved_bytes &&
           input->memory->script.requests >= LEAST_REQUESTS;
}

static uint64_t saved_by(const struct kl_rule_input *input, const struct kl_prediction *setting)
{
    return setting ? kl_saved_bytes(&input->replays->whatif, &setting->outcome) : 0;
}

static bool find_idle(const struct kl_rule_input *input, struct fragmentation *found)
{
    const struct kl_cache_breakdown *peak = &moment_of(input, IDLE_AT_PEAK)->usage;
    uint64_t reserved = input->memory->cache.peak_reserved_bytes;
    /* Rounding up is a setting's doing too, and another setting can undo it. */
    uint64_t ceiling = avoidable_of(input, peak->inactive_split_bytes + peak->reusable_bytes) +
                       peak->rounding_bytes;
    if (!kl_is_at_least(ceiling, IDLE_SHARE, IDLE_BYTES, reserved))
        return false;
    const struct kl_prediction *best = kl_best_setting(input, false);
    uint64_t saved = saved_by(input, best);
    if (!kl_is_at_least(saved, IDLE_SHARE, IDLE_BYTES, reserved))
        return false;
    *found = (struct fragmentation){
        IDLE_AT_PEAK, grew_after_warm_up(input, saved) ? KL_WARNING : KL_INFO, ceiling, best};
    return true;
}

static bool find_fragmentation(const struct kl_rule_input *input, struct fragmentation *found)
{
    const struct kl_moment *retry = moment_of(input, INACTIVE_SPLIT_AT_RETRY);
    uint64_t reserved = input->memory->cache.peak_reserved_bytes;
    uint64_t inactive_split =
        avoidable_of(input, moment_of(input, INACTIVE_SPLIT_AT_PEAK)->usage.inactive_split_bytes);
    if (kl_oom_was_of(input, input->rule->name))
        *found = (struct fragmentation){
            INACTIVE_SPLIT_AT_FAILURE, KL_INFO,
            moment_of(input, INACTIVE_SPLIT_AT_FAILURE)->usage.inactive_split_bytes, NULL};
    else if (kl_is_at_least(inactive_split, WARNING_SHARE, WARNING_BYTES, reserved))
        *found = (struct fragmentation){INACTIVE_SPLIT_AT_PEAK, KL_WARNING, inactive_split, NULL};
    else if (retry->ordinal && retry->usage.inactive_split_bytes >= retry->request_bytes &&
             kl_is_at_least(retry->usage.inactive_split_bytes, WARNING_SHARE, WARNING_BYTES,
                            reserved))
        *found = (struct fragmentation){INACTIVE_SPLIT_AT_RETRY, KL_WARNING,
                                        retry->usage.inactive_split_bytes, NULL};
    else if (find_idle(input, found))
        return true;
    else if (kl_is_at_least(inactive_split, INFO_SHARE, INFO_BYTES, reserved))
        *found = (struct fragmentation){INACTIVE_SPLIT_AT_PEAK, KL_INFO, inactive_split, NULL};
    else
        return false;
    return true;
}

/* Each of these problems fragments memory as a side effect, which goes once it is fixed. */
static bool is_symptom(const struct kl_rule_input *input)
{
    static const char *const causes[] = {"gc-cycles", "leak", "oom", "pending-frees",
                                         "stream-cache"};
    for (size_t index = 0; index < KL_COUNT(causes); index++) {
        if (kl_warning_of(input, causes[index]))
            return true;
    }
    return false;
}

static void add_metrics(const struct kl_rule_input *input, const struct fragmentation *found,
                        uint64_t gain_bytes, struct kl_metrics *metrics)
{
    static const char *const moments[] = {"peak", "retry", "oom", "peak"};
    const struct kl_moment *moment = moment_of(input, found->kind);
    kl_add_text(metrics, "moment", moments[found->kind]);
    kl_add_number(metrics, "at_ns", kl_has(input->trace, KL_TIMES) ? (double)moment->ns : NAN);
    kl_add_number(metrics, "gain_bytes", (double)gain_bytes);
    kl_add_number(metrics, "reserved_bytes", (double)moment->usage.reserved_bytes);
    kl_add_number(metrics, "live_bytes", (double)moment->usage.live_bytes);
    kl_add_number(metrics, "stranded_bytes", (double)moment->usage.inactive_split_bytes);
    kl_add_number(metrics, "reusable_bytes", (double)moment->usage.reusable_bytes);
    kl_add_number(metrics, "request_bytes",
                  moment->request_bytes ? (double)moment->request_bytes : NAN);
    kl_add_setting_metrics(input, found->setting, metrics);
}

static void add_segment_holders(const struct kl_rule_input *input, const struct kl_moment *moment,
                                struct kl_finding *finding)
{
    struct kl_lines segment_holders = kl_segment_holders_at(moment, input->sites);
    finding->table.blamed_line_caption = "Tensors that keep the segments";
    for (size_t index = 0; index < kl_shown_count(&segment_holders); index++) {
        const double *value = segment_holders.line[index].value;
        struct kl_metrics *metrics =
            kl_add_blamed_line(&finding->table, segment_holders.line[index].site,
                               kl_format(input->arena, "%s keep%s %s from being released",
                                         kl_holding_text(input, value[KL_OWNER_BYTES],
                                                         value[KL_OWNER_BLOCKS], "tensor"),
                                         value[KL_OWNER_BLOCKS] == 1 ? "s" : "",
                                         kl_bytes((uint64_t)value[KL_OWNER_RANK_BYTES]).text));
        kl_add_number(metrics, "stranded_bytes", round(value[KL_OWNER_RANK_BYTES]));
        kl_add_number(metrics, "live_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "blocks", value[KL_OWNER_BLOCKS]);
    }
}

static const char *title_of(const struct kl_rule_input *input, const struct fragmentation *found,
                            const char *where)
{
    const struct kl_moment *moment = moment_of(input, found->kind);
    const struct kl_cache_breakdown *usage = &moment->usage;
    struct kl_quantity inactive_split = kl_bytes(usage->inactive_split_bytes);
    if (found->kind == IDLE_AT_PEAK)
        return kl_format(input->arena,
                         "%s: %s of the %s reserved at the peak is unallocated, mostly in segments "
                         "created at %s that later sizes do not fit.",
                         found->severity == KL_INFO ? "Unused cache"
                                                    : "Fragmentation from changing sizes",
                         kl_bytes(usage->reserved_bytes - usage->live_bytes).text,
                         kl_bytes(usage->reserved_bytes).text, where);
    if (found->kind == INACTIVE_SPLIT_AT_PEAK)
        return kl_format(input->arena,
                         "Fragmentation: %s of the %s reserved at the peak is unallocated, in "
                         "segments kept mostly by tensors from %s.",
                         inactive_split.text, kl_bytes(usage->reserved_bytes).text, where);
    struct kl_site asker = kl_site_of(input->sites, moment->stack);
    return kl_format(input->arena,
                     "%s: %s tried to allocate %s while %s was reserved but unallocated, in "
                     "segments kept mostly by tensors from %s.",
                     found->kind == INACTIVE_SPLIT_AT_FAILURE
                         ? "Fragmentation caused the OOM"
                         : "Fragmentation forced an allocation retry",
                     kl_where(input->arena, &asker.place), kl_bytes(moment->request_bytes).text,
                     inactive_split.text, where);
}

static const char *advice_of(const struct kl_rule_input *input, const struct fragmentation *found,
                             const char *where)
{
    struct kl_arena *arena = input->arena;
    const struct kl_whatif *whatif = &input->replays->whatif;
    const struct kl_prediction *setting = found->setting;
    const char *by_hand =
        found->kind == IDLE_AT_PEAK
            ? kl_format(arena, "pad or bucket the tensor sizes at %s", where)
            : kl_format(arena, "allocate the tensors at %s before the large temporary ones", where);
    if (!setting)
        return kl_format(arena, "%s, so %s. Frees up to %s.",
                         whatif->is_trusted
                             ? "No allocator setting helps in a replay"
                             : "The allocator could not be replayed to try other settings",
                         by_hand, kl_bytes(found->ceiling_bytes).text);
    const char *result =
        kl_format(arena, "saves %s, for a peak of %s", kl_bytes(saved_by(input, setting)).text,
                  kl_bytes(setting->outcome.peak_reserved_bytes).text);
    if (setting->outcome.failed_allocs < whatif->control.failed_allocs)
        result = "lets the failed allocation succeed";
    else if (setting->outcome.retries < whatif->control.retries && !saved_by(input, setting))
        result = "needs fewer allocation retries";
    return kl_format(arena, "%s: in a replay, that %s. Or %s.", kl_setting_text(input, setting),
                     result, by_hand);
}

static void add_advice(const struct kl_rule_input *input, const struct fragmentation *found,
                       const char *where, struct kl_finding *finding)
{
    finding->advice = advice_of(input, found, where);
    finding->wont_help = kl_unhelpful_settings(
        input, found->kind == INACTIVE_SPLIT_AT_FAILURE ? KL_SERVES_REQUEST : KL_SAVES_MEMORY,
        found->kind == IDLE_AT_PEAK ? NULL : "empty_cache() (the segments still hold tensors)");
}

static void report(const struct kl_rule_input *input, struct fragmentation *found)
{
    static const char *const captions[] = {"At the peak", "At the retry", "At the failure",
                                           "At the peak"};
    const struct kl_moment *moment = moment_of(input, found->kind);
    enum kl_severity severity = is_symptom(input) ? KL_INFO : found->severity;
    bool shows_advice = severity > KL_INFO || !input->hides_minor_advice;
    /* The OOM's finding has tried the settings on the whole step. */
    bool is_beside_oom = kl_oom_was_of(input, "capacity");
    if (is_beside_oom)
        found->setting = NULL;
    else if (shows_advice && !found->setting)
        found->setting = kl_best_setting(input, found->severity == KL_INFO);
    uint64_t saved = saved_by(input, found->setting);
    uint64_t gain = saved ? saved : found->ceiling_bytes;
    struct kl_finding *finding =
        kl_add_finding(input, severity, KL_MEASURED,
                       (double)gain / (double)input->memory->cache.peak_reserved_bytes);
    add_metrics(input, found, gain, &finding->metrics);
    kl_add_cache_rows(input, moment, captions[found->kind], &finding->table);
    if (found->kind == IDLE_AT_PEAK)
        kl_add_segment_creators(input, moment, KL_DEFAULT_SEGMENTS, &finding->table);
    else
        add_segment_holders(input, moment, finding);
    finding->site = kl_first_known_site(&finding->table);

    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title = title_of(input, found, where);
    if (is_beside_oom)
        finding->advice = "Fix the OOM first, which has another cause.";
    else if (shows_advice)
        add_advice(input, found, where, finding);
}

struct kl_check kl_check_fragmentation(const struct kl_rule_input *input)
{
    struct fragmentation found;
    bool is_found = kl_sees_cache(input) && find_fragmentation(input, &found);
    if (is_found)
        report(input, &found);
    return kl_cache_check(input, is_found);
}
