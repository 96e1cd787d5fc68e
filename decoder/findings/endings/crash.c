/* A sticky CUDA error. The call that returns it is only the first to hear of an earlier kernel's
 * fault, so that call's line is shown and never blamed. */
#include "decoder/findings/endings/cuda_errors.h"
#include "decoder/findings/endings/endings.h"

static const char *usual_cause(struct kl_arena *arena, const struct kl_summary *process)
{
    const struct kl_suspect *first = process->end.crash_suspects->item;
    const char *where =
        first->site.place.line && (first->asserts || process->end.crash_suspects->leaders == 1)
            ? kl_site_text(arena, &first->site)
            : NULL;
    const struct kl_error_words *error = kl_cuda_error_of(process->end.crash.result);
    if (error->fix)
        return error->fix;
    if (first->asserts || process->end.crash.result == KL_ERROR_ASSERT)
        return kl_fix_of(arena, first->asserts, KL_ASSERTING_KERNEL, kl_framework_of(process),
                         where);
    return kl_fix_of(arena, NULL, first->is_users ? KL_FAULT_IN_OWN_KERNEL : KL_FAULT_IN_LIBRARY,
                     kl_framework_of(process), where);
}

/* Kernels that assert are often neighbours, and then only stderr tells them apart. */
static const char *rival_causes(struct kl_arena *arena, const struct kl_summary *process)
{
    const struct kl_suspects *suspects = process->end.crash_suspects;
    const struct kl_suspect *second = &suspects->item[1];
    if (process->end.crash.result != KL_ERROR_ASSERT || suspects->leaders < 2 || !second->asserts)
        return usual_cause(arena, process);
    return kl_format(
        arena, "The job's stderr names the kernel. %s. Or, for the second: %s",
        usual_cause(arena, process),
        kl_fix_of(arena, second->asserts, KL_ASSERTING_KERNEL, kl_framework_of(process),
                  second->site.place.line ? kl_site_text(arena, &second->site) : NULL));
}

/* An error from outside the job's kernels has no suspects. */
static const char *culprit_text(struct kl_arena *arena, const struct kl_end_summary *end)
{
    if (!kl_cuda_error_of(end->crash.result)->is_kernels_fault)
        return "";
    return kl_format(arena, ", in %s",
                     end->crash_suspects->count ? kl_suspects_text(arena, end->crash_suspects)
                                                : "a launch that the trace does not hold");
}

static void add_surfacing(struct kl_arena *arena, const struct kl_end_summary *end,
                          struct kl_finding *finding)
{
    const struct kl_suspects *suspects = end->crash_suspects;
    bool is_own = suspects->distinct == 1 && suspects->item->site.key == end->crash.site.key;
    finding->surfaced_at = end->crash.site;
    kl_add_row(&finding->table,
               kl_format(arena, "The error surfaced in %s%s%s.", end->crash.what,
                         kl_at_line(arena, &end->crash.site), is_own ? "" : ", after its cause"),
               "", NULL);
}

static bool check_process(const struct kl_ranks *job, size_t index)
{
    struct kl_arena *arena = job->arena;
    const struct kl_summary *process = &job->processes->item[index];
    const struct kl_end_summary *end = &process->end;
    /* A GPU that fails takes down whichever kernel was running. */
    if (!end->crash.result || kl_has_critical(job, index, "gpu-error"))
        return false;
    const struct kl_error_words *error = kl_cuda_error_of(end->crash.result);
    const struct kl_suspects none = {0};
    const struct kl_suspects *suspects = error->is_kernels_fault ? end->crash_suspects : &none;
    struct kl_finding *finding =
        kl_add_ending(job, end->survived_crash ? KL_WARNING : KL_CRITICAL, index, error->cause);
    finding->device = end->crash.device;
    finding->title =
        kl_format(arena, "%s on GPU %u%s: %s%s.",
                  end->survived_crash ? "Recovered from a crash" : "Crash", end->crash.device,
                  kl_after_step(arena, suspects->count ? suspects->item->step : end->crash.step),
                  error->text, culprit_text(arena, end));
    finding->advice = kl_format(arena, "%s.%s", rival_causes(arena, process),
                                kl_narrowing_text(process, suspects));
    finding->first_action = error->first_action;
    kl_add_number(&finding->metrics, "error", end->crash.result);
    kl_add_number(&finding->metrics, "at_ns", (double)end->crash.ns);
    kl_add_flag(&finding->metrics, "fatal", !end->survived_crash);
    kl_list_suspects(arena, suspects, finding);
    add_surfacing(arena, end, finding);
    kl_lend_advice(job, finding);
    return true;
}

struct kl_check kl_check_crash(const struct kl_ranks *job)
{
    return kl_check_each_end(job, check_process);
}
