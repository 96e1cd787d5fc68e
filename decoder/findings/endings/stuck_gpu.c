/* The host waits, and a kernel does not end. */
#include <math.h>

#include "decoder/findings/endings/endings.h"

/* No wait is judged before it is this long, this many steps, and this many times any that ended. */
#define LEAST_WAIT_NS (2.0 * KL_SECOND)
#define LEAST_WAIT_STEPS 10.0
#define LEAST_WAIT_FACTOR 3.0
/* A job that has yet to wait for anything may just have a long kernel, or a long queue. */
#define UNTRIED_WAIT_NS (10.0 * KL_SECOND)

enum {
    LEAST_ENDED_SYNCS = 3
};

/* `watch` brings only the quiet time up to date. */
static double stuck_ns(const struct kl_end_summary *end)
{
    double waited_ns =
        fmax((double)end->unfinished[end->blocked_call].waited_ns, (double)end->quiet_ns);
    double begun_ns = (double)(end->heartbeat_ns - end->unfinished[end->blocked_call].waited_ns);
    return waited_ns - fmax((double)end->blockage->since_ns - begun_ns, 0);
}

static bool has_waited_long(const struct kl_summary *process)
{
    const struct kl_end_summary *end = &process->end;
    double usual_ns = fmax(LEAST_WAIT_STEPS * process->steps.median_ns,
                           LEAST_WAIT_FACTOR * (double)end->longest_call_ns);
    return end->unfinished_count && !end->blockage->is_moving &&
           stuck_ns(end) >= fmax(LEAST_WAIT_NS, usual_ns);
}

static enum kl_severity severity_of(const struct kl_summary *process)
{
    if (process->end.ending != KL_STILL_RUNNING || process->run.counts.syncs >= LEAST_ENDED_SYNCS)
        return KL_CRITICAL;
    return stuck_ns(&process->end) >= UNTRIED_WAIT_NS ? KL_WARNING : KL_INFO;
}

static void advise(struct kl_arena *arena, const struct kl_summary *process,
                   const struct kl_suspects *suspects, struct kl_finding *finding)
{
    if (suspects == &process->end.blockage->collectives) {
        finding->first_action = "Look at the other ranks.";
        finding->advice = "A collective ends only once every rank has entered it. Give `kernalin "
                          "report` the traces of all the ranks, and it names the one that differs.";
        return;
    }
    finding->first_action = "Look there for a loop or a wait that cannot end.";
    finding->advice = kl_format(
        arena,
        "Look in %s for a loop that cannot end, a flag that nothing sets, or a barrier "
        "that some threads skip; `cuda-gdb -p PID` shows where it is. If it is only slow, let it "
        "run.%s",
        suspects->leaders == 1 ? kl_suspect_text(arena, suspects->item) : "those kernels",
        kl_narrowing_text(process, suspects));
}

static bool check_process(const struct kl_ranks *job, size_t index)
{
    struct kl_arena *arena = job->arena;
    const struct kl_summary *process = &job->processes->item[index];
    const struct kl_end_summary *end = &process->end;
    const struct kl_blockage *blockage = end->blockage;
    bool is_in_kernel = job->role[index] == KL_STUCK_IN_KERNEL || !blockage->collectives.count ||
                        blockage->is_own_kernel;
    const struct kl_suspects *suspects = is_in_kernel ? &blockage->kernels : &blockage->collectives;
    if (!end->wait.what || !has_waited_long(process) || !suspects->count || end->crash.result ||
        job->role[index] == KL_WAITS_FOR_OTHERS || kl_has_critical(job, index, "gpu-error"))
        return false;
    const struct kl_unfinished_call *call = &end->unfinished[end->blocked_call];
    bool is_running = end->ending == KL_STILL_RUNNING;
    struct kl_finding *finding =
        kl_add_ending(job, severity_of(process), index, is_in_kernel ? "kernel" : "collective");
    finding->device = call->record->device < KL_MAX_DEVICES ? call->record->device : 0;
    finding->title = kl_format(
        arena, "GPU %u %s stuck for %s%s, in %s.", finding->device,
        is_running ? (finding->severity == KL_CRITICAL ? "has been" : "may have been") : "was",
        kl_time(stuck_ns(end)).text, kl_after_step(arena, suspects->item->step),
        kl_suspects_text(arena, suspects));
    advise(arena, process, suspects, finding);
    finding->surfaced_at = call->site;
    kl_add_row(&finding->table,
               kl_format(arena, "The CPU %s for it in %s%s%s.", is_running ? "waits" : "waited",
                         kl_call_text(call->record->kind, call->record->op),
                         kl_at_line(arena, &call->site),
                         end->ending == KL_ENDED_KILLED ? ", until the job was killed" : ""),
               "", NULL);
    kl_add_number(&finding->metrics, "waited_ns", round(stuck_ns(end)));
    kl_list_suspects(arena, suspects, finding);
    if (is_in_kernel)
        kl_lend_advice(job, finding);
    return true;
}

struct kl_check kl_check_stuck_gpu(const struct kl_ranks *job)
{
    return kl_check_each_end(job, check_process);
}
