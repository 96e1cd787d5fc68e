/* An allocation on the GPU that failed: the memory at that moment, the cause and the fix. */
#include <math.h>

#include "decoder/findings/memory/library_memory.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/memory/oom_reason.h"
#include "decoder/model/memory/owners.h"

enum {
    /* A batch-size search or cuDNN's benchmark fails once or twice, on purpose. */
    HABITUAL_STEPS = 3
};

static const char *const cause_names[KL_OOM_CAUSES] = {
    "capacity", "fragmentation", "pending-frees", "graph-pools", "other-library", "other-process"};

static const char *const first_actions[KL_OOM_CAUSES] = {
    "Use less memory.",       "Reduce the fragmentation.", "Keep the CPU from running ahead.",
    "Free the unused pools.", "Leave room for both.",      "Give the job the whole GPU."};

static const char *bytes_text(const struct kl_rule_input *input, double bytes)
{
    return kl_keep(input->arena, kl_bytes_clamped(bytes).text);
}

static const char *setting_advice(const struct kl_rule_input *input,
                                  const struct kl_oom_case *found)
{
    return kl_format(
        input->arena, "%s: in a replay, this allocation then succeeds with %s to spare",
        kl_setting_text(input, found->setting), kl_bytes(found->setting->outcome.spare_bytes).text);
}

static const char *capacity_text(const struct kl_rule_input *input, const struct kl_oom_case *found)
{
    double limit_bytes = found->is_capped ? kl_cap_bytes(input) : found->limit_bytes;
    const char *limit = bytes_text(input, limit_bytes);
    const char *of = "available on the GPU";
    if (found->is_capped)
        of = input->limit_bytes ? "that the limit given allows" : "that the memory fraction allows";
    if (found->knows_limit && (double)found->failed_alloc->bytes > limit_bytes)
        return kl_format(input->arena, "that alone is more than the %s %s", limit, of);
    double allocated = (double)found->breakdown->cache.live_bytes + found->own_library_bytes -
                       (found->is_capped ? 0 : (double)found->breakdown->unmapped_bytes);
    if (!found->knows_limit)
        return kl_format(input->arena, "%s was already allocated", bytes_text(input, allocated));
    return kl_format(input->arena, "%s was already allocated, of the %s %s",
                     bytes_text(input, allocated), limit, of);
}

static struct kl_oom_reason word_capacity(const struct kl_rule_input *input,
                                          const struct kl_oom_case *found, struct kl_site asker)
{
    struct kl_oom_reason reason = kl_oom_reason_of(input, found, asker);
    reason.because = reason.because ? reason.because : capacity_text(input, found);
    if (found->setting && !reason.fix.is_found)
        reason.advice = kl_format(input->arena, "%s %s, but a later one may still fail.",
                                  reason.advice, setting_advice(input, found));
    return reason;
}

static struct kl_oom_reason worded(struct kl_site site, const char *because, const char *advice)
{
    return (struct kl_oom_reason){.site = site, .because = because, .advice = advice};
}

static struct kl_oom_reason word_fragmentation(const struct kl_rule_input *input,
                                               const struct kl_oom_case *found,
                                               struct kl_site asker)
{
    struct kl_arena *arena = input->arena;
    const struct kl_cache_breakdown *usage = &found->moment->usage;
    struct kl_lines segment_holders = kl_segment_holders_at(found->moment, input->sites);
    bool is_rounding = usage->rounding_bytes > usage->inactive_split_bytes;
    struct kl_site site =
        segment_holders.count && !is_rounding ? segment_holders.line[0].site : asker;
    const char *where = kl_site_text(arena, &site);
    const char *amount = bytes_text(input, found->cause_bytes);
    const char *because =
        segment_holders.count && !is_rounding
            ? kl_format(
                  arena,
                  "%s was reserved but unallocated, in segments kept mostly by tensors from %s",
                  kl_bytes(usage->inactive_split_bytes).text, where)
            : kl_format(arena, "%s was reserved but unallocated", amount);
    if (found->setting)
        return worded(site, because, kl_format(arena, "%s.", setting_advice(input, found)));
    return worded(
        site, because,
        kl_format(arena,
                  "Allocate the tensors at %s before the large temporary ones, or use fewer "
                  "distinct sizes. Frees up to %s.%s",
                  where, amount,
                  kl_whatif_of(input)
                      ? ""
                      : " The allocator could not be replayed to try other settings."));
}

static struct kl_oom_reason word_pending(const struct kl_rule_input *input,
                                         const struct kl_oom_case *found, struct kl_site asker)
{
    const struct kl_moment *moment = found->moment->usage.pending_bytes
                                         ? found->moment
                                         : &input->memory->cache.moment[KL_AT_BACKLOG];
    struct kl_lines waiters = kl_waiters_at(moment, input->sites);
    struct kl_site site = waiters.count ? waiters.line[0].site : asker;
    return worded(site,
                  kl_format(input->arena,
                            "up to %s had been freed but was still waiting on other streams",
                            bytes_text(input, found->cause_bytes)),
                  kl_format(input->arena, "%s.", kl_pending_advice(input, &site)));
}

static struct kl_oom_reason word_pools(const struct kl_rule_input *input,
                                       const struct kl_oom_case *found, struct kl_site asker)
{
    const struct kl_cache_breakdown *usage = &found->moment->usage;
    struct kl_lines creators = kl_creators_at(found->moment, KL_PRIVATE_SEGMENTS, input->sites);
    const char *amount = bytes_text(input, found->cause_bytes);
    if (usage->reusable_bytes > usage->private_bytes || !creators.count)
        return worded(
            asker,
            kl_format(input->arena,
                      "%s of unused cache could not be released during a CUDA graph capture",
                      amount),
            "Call torch.cuda.empty_cache() before the capture begins.");
    return worded(
        creators.line[0].site,
        kl_format(input->arena, "%s was free in the private pools of CUDA graphs", amount),
        kl_format(input->arena,
                  "Delete the graphs that are no longer needed, or capture those of %s into one "
                  "pool, largest first. Frees up to %s.",
                  kl_site_text(input->arena, &creators.line[0].site), amount));
}

static struct kl_oom_reason word_library(const struct kl_rule_input *input,
                                         const struct kl_oom_case *found, struct kl_site asker)
{
    struct kl_arena *arena = input->arena;
    const struct kl_gpu_breakdown *breakdown = found->breakdown;
    const struct kl_cache_breakdown *usage = &found->moment->usage;
    const char *amount = bytes_text(input, found->cause_bytes);
    if (found->cause_bytes <= breakdown->library_bytes && breakdown->library_count) {
        const struct kl_library *top = breakdown->library;
        struct kl_kept_tensors kept = kl_kept_by_library(input, top->stack, top->native_stack);
        struct kl_oom_reason reason = worded(
            top->site,
            kl_format(arena, "%s held %s outside PyTorch's allocator",
                      kept.what ? kept.what : top->name, kl_bytes(top->bytes).text),
            kl_format(
                arena,
                "Make %s allocate at least %s less at %s, or free that memory before this point.",
                top->name, bytes_text(input, found->shortfall_bytes),
                kl_site_text(arena, &top->site)));
        reason.name = kept.reason;
        reason.advice = kept.advice ? kept.advice : reason.advice;
        return reason;
    }
    const char *because = kl_format(
        arena, "PyTorch held %s of unused cache, which it does not release for other libraries",
        amount);
    if ((double)usage->reusable_bytes >= found->shortfall_bytes)
        return worded(asker, because,
                      kl_format(arena, "Call torch.cuda.empty_cache() before %s: it releases %s.",
                                kl_site_text(arena, &asker), kl_bytes(usage->reusable_bytes).text));
    return worded(
        asker, because,
        kl_format(arena,
                  "Let the library at %s allocate before PyTorch's cache grows, or cap the cache "
                  "with torch.cuda.set_per_process_memory_fraction().",
                  kl_site_text(arena, &asker)));
}

static struct kl_oom_reason word_neighbour(const struct kl_rule_input *input,
                                           const struct kl_oom_case *found, struct kl_site asker)
{
    const char *who = "other processes held";
    if (!kl_has(input->trace, KL_DRIVER_MEMORY))
        who = "other processes or libraries held at least";
    else if (found->is_estimate)
        who = "other processes seem to have held";
    return worded(
        asker,
        kl_format(input->arena, "%s %s of the GPU's memory", who,
                  bytes_text(input, found->cause_bytes)),
        kl_format(input->arena,
                  "Stop or move the other processes on this GPU (nvidia-smi lists them), or use "
                  "another GPU. The allocation was %s short.",
                  bytes_text(input, found->shortfall_bytes)));
}

static const char *request_text(const struct kl_rule_input *input, const struct kl_site *asker)
{
    const struct kl_failed_alloc *failed_alloc = &input->memory->failed_alloc;
    const char *where = kl_site_text(input->arena, asker);
    if (failed_alloc->by_driver && kl_uses_cache(input))
        where = kl_format(input->arena, "%s at %s",
                          kl_library_name(input, failed_alloc->native_stack), where);
    return kl_format(input->arena, "%s tried to allocate %s", where,
                     kl_bytes(failed_alloc->bytes).text);
}

static struct kl_oom_reason explain(const struct kl_rule_input *input,
                                    const struct kl_oom_case *found, const char *opening,
                                    struct kl_finding *finding)
{
    static struct kl_oom_reason (*const word[KL_OOM_CAUSES])(
        const struct kl_rule_input *, const struct kl_oom_case *, struct kl_site) = {
        word_capacity, word_fragmentation, word_pending, word_pools, word_library, word_neighbour};
    static const char *const labels[KL_OOM_CAUSES] = {
        "", " through fragmentation", " through pending frees", " through graph pools", "", ""};
    struct kl_oom_reason wording = word[found->cause](input, found, finding->asked_at);
    finding->site = wording.site;
    finding->advice = wording.advice;
    finding->title =
        kl_format(input->arena, "%s%s on GPU %u: %s, and %s.%s%s", opening, labels[found->cause],
                  input->device_index, request_text(input, &finding->asked_at), wording.because,
                  wording.remark ? " " : "", wording.remark ? wording.remark : "");
    if (!found->failed_alloc->by_driver)
        finding->wont_help =
            kl_unhelpful_settings(input, found->setting ? KL_SERVES_REQUEST : KL_NONE_LASTS,
                                  found->moment->usage.reusable_bytes ? NULL : "empty_cache()");
    if (wording.fix.setting && kl_changes_job(&wording.fix.change))
        finding->wont_help = "any allocator setting by itself.";
    if (found->cause == KL_CAPACITY && found->growth.advice && !found->failed_alloc->by_driver &&
        !found->is_oversized)
        finding->wont_help = "allocator settings or a smaller batch, which only postpone it.";
    kl_add_brief_breakdown_rows(input, found->breakdown, &finding->table);
    return wording;
}

static void add_metrics(const struct kl_rule_input *input, const struct kl_oom_case *found,
                        const struct kl_oom_reason *reason, struct kl_metrics *metrics)
{
    const struct kl_gpu_breakdown *breakdown = found->breakdown;
    bool knows = breakdown && found->knows_limit;
    kl_add_text(metrics, "cause", breakdown ? cause_names[found->cause] : NULL);
    kl_add_number(metrics, "cause_bytes", breakdown && found->cause ? found->cause_bytes : NAN);
    kl_add_number(metrics, "request_bytes", (double)input->memory->failed_alloc.bytes);
    kl_add_number(metrics, "shortfall_bytes", knows ? found->shortfall_bytes : NAN);
    kl_add_number(metrics, "limit_bytes", knows ? found->limit_bytes : NAN);
    kl_add_number(metrics, "at_ns",
                  breakdown ? breakdown->at_ns : (double)input->memory->failed_alloc.ns);
    kl_add_number(metrics, "live_bytes", breakdown ? (double)breakdown->cache.live_bytes : NAN);
    kl_add_number(metrics, "reserved_bytes",
                  breakdown ? (double)breakdown->cache.reserved_bytes : NAN);
    kl_add_number(metrics, "device_free_bytes", breakdown ? breakdown->free_bytes : NAN);
    kl_add_setting_metrics(input, reason->fix.is_found ? reason->fix.setting : found->setting,
                           metrics);
    kl_add_text(metrics, "reason", reason->name);
    kl_add_fix_metrics(input, &reason->fix, metrics);
}

static enum kl_severity severity_of(const struct kl_rule_input *input,
                                    const struct kl_oom_case *found)
{
    const struct kl_failed_alloc *failed_alloc = &input->memory->failed_alloc;
    if (kl_ended_at(input, failed_alloc))
        return KL_CRITICAL;
    return found->cause != KL_CAPACITY || !kl_worked_on(input, failed_alloc) ||
                   failed_alloc->steps_with_one >= HABITUAL_STEPS
               ? KL_WARNING
               : KL_INFO;
}

static void report(const struct kl_rule_input *input)
{
    const struct kl_failed_alloc *failed_alloc = &input->memory->failed_alloc;
    const struct kl_moment *moment = kl_failure_moment(input);
    struct kl_oom_case found = {0};
    struct kl_oom_reason reason = {0};
    if (moment)
        kl_find_oom_case(input, moment, &found);
    enum kl_severity severity = severity_of(input, &found);
    const char *opening =
        severity == KL_CRITICAL ? "Out of memory" : "Caught an out-of-memory error";
    struct kl_finding *finding =
        kl_add_finding(input, severity, found.is_estimate ? KL_ESTIMATED : KL_MEASURED, 1);
    finding->asked_at = kl_site_of(input->sites, failed_alloc->stack);
    if (moment) {
        reason = explain(input, &found, opening, finding);
    } else {
        finding->site = finding->asked_at;
        finding->title = kl_format(
            input->arena, "%s on GPU %u: %s. Earlier events are missing, so the cause is unknown.",
            opening, input->device_index, request_text(input, &finding->site));
        finding->advice = "Record again, with a larger KERNALIN_RING_SIZE if events were dropped.";
    }
    add_metrics(input, &found, &reason, &finding->metrics);
    kl_failed_job_free(&found.job);
    if (!reason.first_action)
        reason.first_action = moment ? first_actions[found.cause] : "Record it again.";
    if (severity == KL_CRITICAL)
        finding->first_action = reason.first_action;
    kl_add_flag(&finding->metrics, "fatal", severity == KL_CRITICAL);
    kl_add_number(&finding->metrics, "refusals",
                  failed_alloc->by_driver ? NAN : (double)input->memory->cache.failures);
}

/* The latest that the ring has overwritten. All that is left of it is its incident. */
static bool report_overwritten(const struct kl_rule_input *input)
{
    const struct kl_incidents *incidents = &input->run->whole.incidents;
    const struct kl_record *oom = NULL;
    uint64_t count = 0;
    for (unsigned index = 0; index < incidents->count[KL_OOMS]; index++) {
        if (incidents->item[KL_OOMS][index].device == input->device_index) {
            oom = &incidents->item[KL_OOMS][index];
            count += oom->field[KL_INCIDENT_COUNT];
        }
    }
    if (!oom || !input->trace->wrapped || input->trace->opens_late)
        return false;
    double request = (double)oom->field[KL_INCIDENT_BYTES];
    double live = (double)oom->field[KL_INCIDENT_LIVE_BYTES];
    double reserved = (double)oom->field[KL_INCIDENT_RESERVED_BYTES];
    double at_ns = (double)kl_moment_ns(input->trace, oom->ticks);
    bool would_have_fit = oom->op == KL_INCIDENT_OOM && reserved - live >= request;
    struct kl_finding *finding = kl_add_finding(
        input, would_have_fit || count >= HABITUAL_STEPS ? KL_WARNING : KL_INFO, KL_MEASURED, 1);
    finding->site = finding->asked_at = kl_site_of(input->sites, oom->stack);
    finding->title =
        kl_format(input->arena,
                  "Caught an out-of-memory error on GPU %u%s, %s into the run: %s tried to "
                  "allocate %s, and %s was already allocated.",
                  input->device_index, kl_after_step(input->arena, oom->field[KL_INCIDENT_STEP]),
                  kl_time(at_ns).text, kl_site_text(input->arena, &finding->site),
                  bytes_text(input, request), bytes_text(input, live));
    finding->advice =
        "The ring has overwritten the events that show its cause. To see them, report "
        "earlier in the run, or raise KERNALIN_RING_SIZE.";
    kl_add_text(&finding->metrics, "cause", NULL);
    kl_add_number(&finding->metrics, "request_bytes", request);
    kl_add_number(&finding->metrics, "at_ns", at_ns);
    kl_add_number(&finding->metrics, "live_bytes", live);
    kl_add_number(&finding->metrics, "reserved_bytes", oom->op == KL_INCIDENT_OOM ? reserved : NAN);
    kl_add_flag(&finding->metrics, "fatal", false);
    kl_add_number(&finding->metrics, "refusals", (double)count);
    return true;
}

struct kl_check kl_check_oom(const struct kl_rule_input *input)
{
    if (input->memory->failed_alloc.happened) {
        report(input);
        return (struct kl_check){KL_FOUND, ""};
    }
    if (report_overwritten(input))
        return (struct kl_check){KL_FOUND, ""};
    if (input->trace->wrapped && kl_has(input->trace, KL_WHOLE_RUN) &&
        !input->run->whole.was_restated)
        return (struct kl_check){KL_UNAVAILABLE, "the ring has overwritten the start of the run, "
                                                 "and this trace's recorder kept no OOMs from it"};
    if (kl_has_only_last_state(input))
        return kl_cache_check(input, false);
    if (input->trace->lost[KL_LOSS_ALLOCATOR] || input->trace->lost[KL_LOSS_DRIVER_MEMORY] ||
        input->trace->unreadable_chunks || input->trace->recorder_stopped)
        return (struct kl_check){KL_UNAVAILABLE, KL_MISSING_EVENTS};
    return kl_clean_but_for_pools(input);
}
