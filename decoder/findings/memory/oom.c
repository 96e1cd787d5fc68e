/* A request for device memory that was refused: the state at that moment, the cause and the cure.
 */
#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/memory/oom_cause.h"
#include "decoder/model/memory/owners.h"

enum {
    /* A batch-size search or cuDNN's benchmark fails once or twice, on purpose. */
    HABITUAL_STEPS = 3
};

static const char *const cause_names[KL_OOM_CAUSES] = {
    "capacity", "fragmentation", "pending-frees", "graph-pools", "other-library", "other-process"};

struct wording {
    struct kl_site site;
    const char *because;
    const char *advice;
};

static const char *bytes_text(const struct kl_inquiry *inquiry, double bytes)
{
    return kl_keep(inquiry->arena, kl_bytes_clamped(bytes).text);
}

static const char *setting_advice(const struct kl_inquiry *inquiry, const struct kl_oom_case *found)
{
    return kl_format(inquiry->arena, "%s: in replay this request is then served, with %s to spare",
                     kl_setting_text(inquiry, found->setting),
                     kl_bytes(found->setting->outcome.spare_bytes).text);
}

/* No allocator could have served it with less than this taken off. */
static double excess_bytes(const struct kl_oom_case *found)
{
    const struct kl_ledger *ledger = &found->moment->ledger;
    double idle = (double)ledger->reserved_bytes - (double)ledger->live_bytes;
    return found->shortfall_bytes > idle ? found->shortfall_bytes - idle : NAN;
}

static struct wording word_capacity(const struct kl_inquiry *inquiry,
                                    const struct kl_oom_case *found, struct kl_site asker)
{
    struct kl_arena *arena = inquiry->arena;
    const struct kl_exhibit *owners = &found->account->exhibit;
    const struct kl_finding *growth = kl_warning_of(inquiry, "leak");
    const char *room = found->is_capped ? "what PyTorch may reserve" : "the card";
    growth = growth ? growth : kl_warning_of(inquiry, "gc-cycles");
    if (growth)
        return (struct wording){growth->site,
                                kl_format(arena, "memory that keeps growing at %s had filled %s",
                                          kl_site_text(arena, &growth->site), room),
                                growth->advice};
    const struct kl_culprit *top = owners->culprit;
    while (top < owners->culprit + owners->culprit_count && !top->site.key)
        top++;
    bool request_dominates = top == owners->culprit + owners->culprit_count ||
                             top->metrics.item[0].number < (double)found->refusal->bytes;
    struct kl_site site = request_dominates ? asker : top->site;
    double excess = found->knows_limit ? excess_bytes(found) : NAN;
    bool is_loading = !inquiry->model->backward_passes && site.key == asker.key &&
                      kl_is_set_up(&inquiry->model->trace->names, found->refusal->stack);
    const char *advice =
        kl_format(arena, "Use less memory, starting at %s: %s.", kl_site_text(arena, &site),
                  is_loading ? "what it sets up does not fit, so narrow, quantize or shard that"
                             : "a smaller batch, activation checkpointing or narrower types");
    if (!isnan(excess))
        advice = kl_format(arena, "%s This request is %s over, and later ones may need more.",
                           advice, bytes_text(inquiry, excess));
    if (found->setting)
        advice =
            kl_format(arena, "%s %s, which may not last.", advice, setting_advice(inquiry, found));
    const char *holders = found->account->has_cache ? "live tensors" : "live allocations";
    return (struct wording){site,
                            (double)found->refusal->bytes > found->limit_bytes && found->knows_limit
                                ? kl_format(arena, "that alone is more than %s", room)
                                : kl_format(arena, "%s leave too little of %s", holders, room),
                            advice};
}

static struct wording word_fragmentation(const struct kl_inquiry *inquiry,
                                         const struct kl_oom_case *found, struct kl_site asker)
{
    struct kl_arena *arena = inquiry->arena;
    const struct kl_ledger *ledger = &found->moment->ledger;
    struct kl_lines pinners = kl_pinners_at(found->moment, inquiry->sites);
    bool is_rounding = ledger->rounding_bytes > ledger->stranded_bytes;
    struct kl_site site = pinners.count && !is_rounding ? pinners.line[0].site : asker;
    const char *where = kl_site_text(arena, &site);
    const char *amount = bytes_text(inquiry, found->cause_bytes);
    const char *because =
        pinners.count && !is_rounding
            ? kl_format(arena, "%s was stranded in split segments, most of all by tensors from %s",
                        kl_bytes(ledger->stranded_bytes).text, where)
            : kl_format(arena, "%s was reserved but held no tensor", amount);
    if (found->setting)
        return (struct wording){site, because,
                                kl_format(arena, "%s.", setting_advice(inquiry, found))};
    return (struct wording){
        site, because,
        kl_format(arena,
                  "Make the tensors of %s before the large ones that they outlive, or use fewer "
                  "distinct sizes. Frees up to %s.%s",
                  where, amount,
                  kl_whatif_of(inquiry) ? "" : " No setting could be checked by replay.")};
}

static struct wording word_pending(const struct kl_inquiry *inquiry,
                                   const struct kl_oom_case *found, struct kl_site asker)
{
    const struct kl_moment *moment = found->moment->ledger.pending_bytes
                                         ? found->moment
                                         : &inquiry->device->cache.moment[KL_AT_BACKLOG];
    struct kl_lines waiters = kl_waiters_at(moment, inquiry->sites);
    struct kl_site site = waiters.count ? waiters.line[0].site : asker;
    return (struct wording){
        site,
        kl_format(inquiry->arena,
                  "up to %s that the program had freed was waiting for other streams",
                  bytes_text(inquiry, found->cause_bytes)),
        kl_format(inquiry->arena, "%s.", kl_pending_advice(inquiry, &site))};
}

static struct wording word_pools(const struct kl_inquiry *inquiry, const struct kl_oom_case *found,
                                 struct kl_site asker)
{
    const struct kl_ledger *ledger = &found->moment->ledger;
    struct kl_lines makers = kl_makers_at(found->moment, KL_PRIVATE_SEGMENTS, inquiry->sites);
    const char *amount = bytes_text(inquiry, found->cause_bytes);
    if (ledger->reusable_bytes > ledger->private_bytes || !makers.count)
        return (struct wording){asker,
                                kl_format(inquiry->arena,
                                          "%s of idle cache could not be released during a capture",
                                          amount),
                                "Call torch.cuda.empty_cache() before the capture begins."};
    return (struct wording){
        makers.line[0].site,
        kl_format(inquiry->arena, "%s was free in the private pools of CUDA graphs", amount),
        kl_format(inquiry->arena,
                  "Delete the graphs that are no longer needed, or capture those of %s into one "
                  "pool, largest first. Frees up to %s.",
                  kl_site_text(inquiry->arena, &makers.line[0].site), amount)};
}

static struct wording word_library(const struct kl_inquiry *inquiry,
                                   const struct kl_oom_case *found, struct kl_site asker)
{
    struct kl_arena *arena = inquiry->arena;
    const struct kl_account *account = found->account;
    const struct kl_ledger *ledger = &found->moment->ledger;
    const char *amount = bytes_text(inquiry, found->cause_bytes);
    if (found->cause_bytes <= account->library_bytes && account->library_count) {
        const struct kl_library *top = account->library;
        return (struct wording){
            top->site,
            kl_format(arena, "%s held %s outside PyTorch's allocator", top->name,
                      kl_bytes(top->bytes).text),
            kl_format(arena, "Have %s take at least %s less at %s, or free it before this point.",
                      top->name, bytes_text(inquiry, found->shortfall_bytes),
                      kl_site_text(arena, &top->site))};
    }
    const char *because = kl_format(
        arena, "PyTorch kept %s of idle cache, which it gives up only for itself", amount);
    if ((double)ledger->reusable_bytes >= found->shortfall_bytes)
        return (struct wording){
            asker, because,
            kl_format(arena, "Call torch.cuda.empty_cache() before %s: it releases %s.",
                      kl_site_text(arena, &asker), kl_bytes(ledger->reusable_bytes).text)};
    return (struct wording){
        asker, because,
        kl_format(arena,
                  "Have the library at %s allocate before PyTorch's cache grows, or "
                  "cap that with torch.cuda.set_per_process_memory_fraction().",
                  kl_site_text(arena, &asker))};
}

static struct wording word_neighbour(const struct kl_inquiry *inquiry,
                                     const struct kl_oom_case *found, struct kl_site asker)
{
    const char *who = "other processes held";
    if (inquiry->model->trace->snapshot)
        who = "other processes or libraries held at least";
    else if (found->is_estimate)
        who = "other processes seem to have held";
    return (struct wording){
        asker,
        kl_format(inquiry->arena, "%s %s of the card", who,
                  bytes_text(inquiry, found->cause_bytes)),
        kl_format(
            inquiry->arena,
            "Stop or move what else is on this GPU (nvidia-smi lists it), or use another. The "
            "request lacked %s.",
            bytes_text(inquiry, found->shortfall_bytes))};
}

static const char *request_text(const struct kl_inquiry *inquiry, const struct kl_site *asker)
{
    const struct kl_refusal *refusal = &inquiry->device->refusal;
    const char *where = kl_site_text(inquiry->arena, asker);
    if (refusal->by_driver && kl_uses_cache(inquiry))
        where = kl_format(inquiry->arena, "%s at %s",
                          kl_library_name(inquiry, refusal->native_stack), where);
    return kl_format(inquiry->arena, "%s asked for %s", where, kl_bytes(refusal->bytes).text);
}

static void explain(const struct kl_inquiry *inquiry, const struct kl_oom_case *found,
                    const char *opening, struct kl_finding *finding)
{
    static struct wording (*const word[KL_OOM_CAUSES])(
        const struct kl_inquiry *, const struct kl_oom_case *, struct kl_site) = {
        word_capacity, word_fragmentation, word_pending, word_pools, word_library, word_neighbour};
    static const char *const labels[KL_OOM_CAUSES] = {
        "", " through fragmentation", " through pending frees", " through graph pools", "", ""};
    struct wording wording = word[found->cause](inquiry, found, finding->asked_at);
    finding->site = wording.site;
    finding->advice = wording.advice;
    finding->title = kl_format(inquiry->arena, "%s%s on GPU %u: %s, and %s.", opening,
                               labels[found->cause], inquiry->device_index,
                               request_text(inquiry, &finding->asked_at), wording.because);
    if (!found->refusal->by_driver)
        finding->wont_help = kl_vain_settings(
            inquiry, true, found->moment->ledger.reusable_bytes ? NULL : "empty_cache()");
    kl_exhibit_briefly(inquiry, found->account, &finding->exhibit);
}

static void add_metrics(const struct kl_inquiry *inquiry, const struct kl_oom_case *found,
                        struct kl_metrics *metrics)
{
    const struct kl_account *account = found->account;
    bool knows = account && found->knows_limit;
    kl_add_text(metrics, "cause", account ? cause_names[found->cause] : NULL);
    kl_add_number(metrics, "cause_bytes", account && found->cause ? found->cause_bytes : NAN);
    kl_add_number(metrics, "request_bytes", (double)inquiry->device->refusal.bytes);
    kl_add_number(metrics, "shortfall_bytes", knows ? found->shortfall_bytes : NAN);
    kl_add_number(metrics, "limit_bytes", knows ? found->limit_bytes : NAN);
    kl_add_number(metrics, "at_ns", account ? account->at_ns : (double)inquiry->device->refusal.ns);
    kl_add_number(metrics, "live_bytes", account ? (double)account->cache.live_bytes : NAN);
    kl_add_number(metrics, "reserved_bytes", account ? (double)account->cache.reserved_bytes : NAN);
    kl_add_number(metrics, "device_free_bytes", account ? account->free_bytes : NAN);
    kl_add_setting_metrics(inquiry, found->setting, metrics);
}

static enum kl_severity severity_of(const struct kl_inquiry *inquiry,
                                    const struct kl_oom_case *found)
{
    const struct kl_refusal *refusal = &inquiry->device->refusal;
    if (kl_ended_at(inquiry->model, refusal))
        return KL_CRITICAL;
    return found->cause != KL_CAPACITY || !kl_worked_on(inquiry->model, refusal) ||
                   refusal->steps_with_one >= HABITUAL_STEPS
               ? KL_WARNING
               : KL_INFO;
}

static void report(const struct kl_inquiry *inquiry)
{
    const struct kl_refusal *refusal = &inquiry->device->refusal;
    const struct kl_moment *moment = kl_refusal_moment(inquiry->device);
    struct kl_oom_case found = moment ? kl_oom_case_of(inquiry, moment) : (struct kl_oom_case){0};
    enum kl_severity severity = severity_of(inquiry, &found);
    const char *opening =
        severity == KL_CRITICAL ? "Out of memory" : "Caught running out of memory";
    struct kl_finding *finding =
        kl_add_finding(inquiry, severity, found.is_estimate ? KL_ESTIMATED : KL_MEASURED, 1);
    finding->asked_at = kl_site_of(inquiry->sites, refusal->stack);
    if (moment) {
        explain(inquiry, &found, opening, finding);
    } else {
        finding->site = finding->asked_at;
        finding->title =
            kl_format(inquiry->arena,
                      "%s on GPU %u: %s. Events before it are missing, so the cause is not known.",
                      opening, inquiry->device_index, request_text(inquiry, &finding->site));
        finding->advice = "Record again, with a larger KERNALIN_RING_SIZE if events were lost.";
    }
    add_metrics(inquiry, &found, &finding->metrics);
    kl_add_flag(&finding->metrics, "fatal", severity == KL_CRITICAL);
    kl_add_number(&finding->metrics, "refusals",
                  refusal->by_driver ? NAN : (double)inquiry->device->cache.failures);
}

struct kl_check kl_check_oom(const struct kl_inquiry *inquiry)
{
    const struct kl_model *model = inquiry->model;
    if (inquiry->device->refusal.happened) {
        report(inquiry);
        return (struct kl_check){KL_FOUND, ""};
    }
    if (kl_has_only_last_state(inquiry))
        return kl_cache_check(inquiry, false);
    if (model->trace->lost[KL_LOSS_ALLOCATOR] || model->trace->lost[KL_LOSS_DRIVER_MEMORY] ||
        model->trace->unreadable_chunks || model->trace->recorder_stopped)
        return (struct kl_check){KL_UNAVAILABLE, KL_MISSING_EVENTS};
    return (struct kl_check){KL_CLEAN, ""};
}
