/* Reserved memory that is stranded in split segments at a moment when it matters. */
#include <math.h>

#include "decoder/findings/common.h"
#include "decoder/model/owners.h"

#define MIB ((uint64_t)1 << 20)

/* Healthy training jobs strand up to about 15% at their peak. */
#define WARNING_SHARE 0.20
#define INFO_SHARE 0.10
/* A few part-used 20 MiB segments are normal at any size of job. */
#define WARNING_BYTES (128 * MIB)
#define INFO_BYTES (64 * MIB)
/* On a full card some memory is always stranded. Below this share the card is simply too small. */
#define FAILURE_SHARE 0.10
/* Whole free segments go back under pressure, so they are worth a remark only when they are many.
 */
#define IDLE_CACHE_SHARE 0.30
#define IDLE_CACHE_BYTES (1024 * MIB)

struct case_against {
    enum kl_moment_kind when;
    enum kl_severity severity;
    uint64_t gain_bytes;
};

/* No allocator can reserve less than was in use. After a wrap, the most may have come earlier. */
static uint64_t avoidable_bytes(const struct kl_inquiry *inquiry)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    const struct kl_trace *trace = inquiry->model->trace;
    uint64_t needed = cache->peak_used_bytes;
    bool saw_all = !trace->wrapped && !cache->was_ever_invalid;
    for (size_t index = 0; !saw_all && index < trace->history.bucket_count; index++) {
        if (trace->history.bucket[index].most_live_bytes > needed)
            needed = trace->history.bucket[index].most_live_bytes;
    }
    return cache->peak_reserved_bytes > needed ? cache->peak_reserved_bytes - needed : 0;
}

static double obtainable_bytes(const struct kl_inquiry *inquiry, const struct kl_moment *failure)
{
    double under_cap = kl_cap_bytes(inquiry) - (double)failure->ledger.reserved_bytes;
    return fmax(fmin((double)failure->device_free_bytes, under_cap), 0);
}

static bool caused_failure(const struct kl_inquiry *inquiry)
{
    const struct kl_moment *failure = &inquiry->device->cache.moment[KL_AT_FAILURE];
    double stranded = (double)failure->ledger.stranded_bytes;
    double shortfall = (double)failure->request_bytes - obtainable_bytes(inquiry, failure);
    return failure->ordinal && shortfall > 0 && stranded >= shortfall &&
           stranded >= FAILURE_SHARE * (double)failure->ledger.reserved_bytes;
}

static bool is_at_least(uint64_t bytes, double share, uint64_t floor_bytes, uint64_t of_bytes)
{
    return bytes >= floor_bytes && (double)bytes >= share * (double)of_bytes;
}

static bool build_case(const struct kl_inquiry *inquiry, struct case_against *found)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    const struct kl_refusal *refusal = &inquiry->device->refusal;
    const struct kl_moment *retry = &cache->moment[KL_AT_RETRY];
    uint64_t reserved = cache->peak_reserved_bytes;
    uint64_t at_peak = cache->moment[KL_AT_PEAK].ledger.stranded_bytes;
    uint64_t gain = at_peak < avoidable_bytes(inquiry) ? at_peak : avoidable_bytes(inquiry);

    if (caused_failure(inquiry)) {
        bool fatal = !refusal->by_driver && kl_ended_at(inquiry->model, refusal);
        *found = (struct case_against){KL_AT_FAILURE, fatal ? KL_CRITICAL : KL_WARNING,
                                       cache->moment[KL_AT_FAILURE].ledger.stranded_bytes};
    } else if (is_at_least(gain, WARNING_SHARE, WARNING_BYTES, reserved)) {
        *found = (struct case_against){KL_AT_PEAK, KL_WARNING, gain};
    } else if (retry->ordinal && retry->ledger.stranded_bytes >= retry->request_bytes &&
               is_at_least(retry->ledger.stranded_bytes, WARNING_SHARE, WARNING_BYTES, reserved)) {
        *found = (struct case_against){KL_AT_RETRY, KL_WARNING, retry->ledger.stranded_bytes};
    } else {
        *found = (struct case_against){KL_AT_PEAK, KL_INFO, gain};
        return is_at_least(gain, INFO_SHARE, INFO_BYTES, reserved);
    }
    return true;
}

/* Why expandable segments must not be advised, or NULL. */
static const char *against_expandable(const struct kl_inquiry *inquiry)
{
    if (inquiry->device->cache.expandable)
        return "expandable_segments (already on)";
    if (inquiry->model->uses_legacy_ipc)
        return "expandable_segments (this job shares memory through CUDA IPC, which it can break)";
    if (kl_fact(&inquiry->model->trace->names, KL_FACT_MEMORY_SAVER))
        return "expandable_segments (torch_memory_saver refuses it)";
    return NULL;
}

static const char *remedy(const struct kl_inquiry *inquiry)
{
    if (against_expandable(inquiry))
        return "Use fewer distinct tensor sizes";
    const char *settings = kl_settings(inquiry->model);
    return settings && *settings ? "Add expandable_segments:True to PYTORCH_CUDA_ALLOC_CONF"
                                 : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
}

static void add_metrics(const struct kl_inquiry *inquiry, const struct case_against *found,
                        struct kl_finding *finding)
{
    static const char *const moments[] = {"peak", "retry", "oom"};
    const struct kl_moment *moment = &inquiry->device->cache.moment[found->when];
    struct kl_metrics *metrics = &finding->metrics;
    kl_add_text(metrics, "moment", moments[found->when]);
    kl_add_number(metrics, "at_ns", (double)moment->ns);
    kl_add_number(metrics, "gain_bytes", (double)found->gain_bytes);
    kl_add_number(metrics, "reserved_bytes", (double)moment->ledger.reserved_bytes);
    kl_add_number(metrics, "live_bytes", (double)moment->ledger.live_bytes);
    kl_add_number(metrics, "stranded_bytes", (double)moment->ledger.stranded_bytes);
    kl_add_number(metrics, "reusable_bytes", (double)moment->ledger.reusable_bytes);
    kl_add_number(metrics, "request_bytes",
                  moment->request_bytes ? (double)moment->request_bytes : NAN);
}

static void add_pinners(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                        struct kl_finding *finding)
{
    struct kl_lines pinners = kl_pinners_at(moment, inquiry->sites);
    struct kl_exhibit *exhibit = &finding->exhibit;
    exhibit->culprit_caption = "Pinned by";
    for (size_t index = 0; index < pinners.count && index < KL_MAX_CULPRITS; index++) {
        const double *value = pinners.line[index].value;
        if (index && value[KL_OWNER_RANK_BYTES] < pinners.total[KL_OWNER_RANK_BYTES] / 100)
            break;
        struct kl_culprit *culprit = &exhibit->culprit[exhibit->culprit_count++];
        uint64_t blocks = (uint64_t)value[KL_OWNER_BLOCKS];
        culprit->site = pinners.line[index].site;
        culprit->summary = kl_format(inquiry->arena, "%s in %s block%s strands %s",
                                     kl_bytes((uint64_t)value[KL_OWNER_BYTES]).text,
                                     kl_number((double)blocks).text, kl_plural(blocks),
                                     kl_bytes((uint64_t)value[KL_OWNER_RANK_BYTES]).text);
        kl_add_number(&culprit->metrics, "stranded_bytes", round(value[KL_OWNER_RANK_BYTES]));
        kl_add_number(&culprit->metrics, "live_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(&culprit->metrics, "blocks", value[KL_OWNER_BLOCKS]);
    }
    finding->site = exhibit->culprit[0].site;
}

static const char *title_of(const struct kl_inquiry *inquiry, const struct case_against *found,
                            const char *where)
{
    const struct kl_moment *moment = &inquiry->device->cache.moment[found->when];
    struct kl_quantity stranded = kl_bytes(moment->ledger.stranded_bytes);
    if (found->when == KL_AT_PEAK)
        return kl_format(inquiry->arena,
                         "Fragmentation: %s of the %s reserved at the peak is stranded in split "
                         "segments, most of all by tensors from %s.",
                         stranded.text, kl_bytes(moment->ledger.reserved_bytes).text, where);
    struct kl_site asker = kl_site_of(inquiry->sites, moment->stack);
    return kl_format(inquiry->arena,
                     "%s: %s asked for %s while %s was stranded in split segments, most of all by "
                     "tensors from %s.",
                     found->when == KL_AT_FAILURE ? "Out of memory through fragmentation"
                                                  : "Fragmentation forced a cache flush",
                     kl_where(inquiry->arena, &asker.place), kl_bytes(moment->request_bytes).text,
                     stranded.text, where);
}

static void report_stranded(const struct kl_inquiry *inquiry, const struct case_against *found)
{
    static const char *const captions[] = {"At the peak", "At the retry", "At the failure"};
    const struct kl_cache *cache = &inquiry->device->cache;
    const struct kl_moment *moment = &cache->moment[found->when];
    struct kl_finding *finding =
        kl_add_finding(inquiry, found->severity, KL_MEASURED,
                       (double)found->gain_bytes / (double)cache->peak_reserved_bytes);
    add_metrics(inquiry, found, finding);
    kl_exhibit_ledger(inquiry, moment, captions[found->when], &finding->exhibit);
    add_pinners(inquiry, moment, finding);

    const char *where = kl_site_text(inquiry->arena, &finding->site);
    const char *obstacle = against_expandable(inquiry);
    finding->title = title_of(inquiry, found, where);
    finding->advice = kl_format(
        inquiry->arena,
        "%s, or make the tensors of %s before the large ones that they outlive. Frees up to %s.",
        remedy(inquiry), where, kl_bytes(found->gain_bytes).text);
    finding->wont_help = kl_format(
        inquiry->arena, "%s%sempty_cache() at that point: it cannot release a pinned segment.",
        obstacle ? obstacle : "", obstacle ? "; " : "");
}

/* Changing sizes leave whole segments behind that no later request fits. */
static bool report_idle_cache(const struct kl_inquiry *inquiry)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    const struct kl_moment *peak = &cache->moment[KL_AT_PEAK];
    uint64_t reusable = peak->ledger.reusable_bytes;
    uint64_t gain = reusable < avoidable_bytes(inquiry) ? reusable : avoidable_bytes(inquiry);
    if (!is_at_least(gain, IDLE_CACHE_SHARE, IDLE_CACHE_BYTES, cache->peak_reserved_bytes))
        return false;
    struct kl_finding *finding = kl_add_finding(inquiry, KL_INFO, KL_MEASURED,
                                                (double)gain / (double)cache->peak_reserved_bytes);
    add_metrics(inquiry, &(struct case_against){KL_AT_PEAK, KL_INFO, gain}, finding);
    kl_exhibit_ledger(inquiry, peak, "At the peak", &finding->exhibit);
    finding->site = kl_site_of(inquiry->sites, peak->stack);
    finding->title = kl_format(inquiry->arena,
                               "%s of the %s reserved at the peak is idle cache. It is not "
                               "stranded: PyTorch gives it back before it runs out.",
                               kl_bytes(reusable).text, kl_bytes(peak->ledger.reserved_bytes).text);
    finding->advice = kl_format(
        inquiry->arena, "%s, but only if something else needs the GPU's memory. Frees up to %s.",
        remedy(inquiry), kl_bytes(gain).text);
    return true;
}

struct kl_check kl_check_fragmentation(const struct kl_inquiry *inquiry)
{
    const struct kl_cache *cache = &inquiry->device->cache;
    const char *route = kl_fact(&inquiry->model->trace->names, KL_FACT_ALLOCATOR_ROUTE);
    if (route && strcmp(route, "driver") == 0)
        return (struct kl_check){KL_UNAVAILABLE,
                                 "this allocator backend does not show its segments; "
                                 "use backend:native to see them"};
    if (cache->reports_only)
        return (struct kl_check){KL_UNAVAILABLE, "this PyTorch build does not show its segments; a "
                                                 "stock wheel of 2.2 or later does"};
    if (!cache->has_sequence && !(route && cache->was_ever_invalid))
        return (struct kl_check){KL_NOTHING_TO_CHECK,
                                 "the job did not use PyTorch's caching allocator"};

    struct case_against found;
    bool is_stranded = build_case(inquiry, &found);
    if (is_stranded)
        report_stranded(inquiry, &found);
    if (cache->was_ever_invalid)
        return kl_partial_check(
            inquiry, "allocator events are missing, so memory is not known from there "
                     "on; record again, with a larger KERNALIN_RING_SIZE if they were lost");
    return (struct kl_check){is_stranded || report_idle_cache(inquiry) ? KL_FOUND : KL_CLEAN, ""};
}
