/* Killed while the host's memory was at its limit. The kernel's OOM killer leaves the process no
 * word, so this rests on the last samples before the kill. */
#include <math.h>
#include <signal.h>

#include "decoder/findings/endings/endings.h"

/* The kernel's own memory, and page cache that it cannot drop at once, fill the rest. */
#define LEAST_FULL_SHARE 0.95
/* Memory may go on growing for a period after the last sample, and a little longer under pressure.
 */
#define GROWTH_PERIODS 1.5
/* Others that the launcher then kills have seen the same full memory. */
#define SAME_MOMENT_NS (0.05 * KL_SECOND)

static bool was_full(const struct kl_end_summary *end)
{
    const struct kl_host_memory *latest = &end->host_memory[0];
    const struct kl_host_memory *before = &end->host_memory[1];
    double growth = before->limit_bytes == latest->limit_bytes
                        ? fmax((double)latest->used_bytes - (double)before->used_bytes, 0)
                        : 0;
    return end->ending == KL_ENDED_KILLED && (!end->signal || end->signal == SIGKILL) &&
           latest->limit_bytes &&
           (double)latest->used_bytes + GROWTH_PERIODS * growth >=
               LEAST_FULL_SHARE * (double)latest->limit_bytes;
}

static bool follows_another(const struct kl_ranks *job, const struct kl_summary *process)
{
    for (size_t index = 0; index < job->processes->count && !job->spans_runs; index++) {
        const struct kl_summary *other = &job->processes->item[index];
        if (kl_ended_badly(&other->end) && kl_end_of(other) + SAME_MOMENT_NS < kl_end_of(process))
            return true;
    }
    return false;
}

static bool check_process(const struct kl_ranks *job, size_t index)
{
    struct kl_arena *arena = job->arena;
    const struct kl_summary *process = &job->processes->item[index];
    const struct kl_end_summary *end = &process->end;
    const struct kl_host_memory *memory = end->host_memory;
    if (!was_full(end) || kl_has_crashed(end) || follows_another(job, process))
        return false;
    struct kl_finding *finding =
        kl_add_ending(job, KL_CRITICAL, index, memory->is_of_cgroup ? "cgroup" : "machine");
    finding->evidence = KL_ESTIMATED;
    finding->site = end->last_site;
    finding->title = kl_format(
        arena,
        "Killed as host memory ran out%s, last at %s: %s of %s %s was in use, and this process "
        "held %s. The GPU had no part in it.",
        kl_after_step(arena, end->last_step), kl_site_text(arena, &end->last_site),
        kl_bytes(memory->used_bytes).text, memory->is_of_cgroup ? "its cgroup's" : "the machine's",
        kl_bytes(memory->limit_bytes).text, kl_bytes(memory->resident_bytes).text);
    finding->first_action = "Give it more RAM, or use less.";
    finding->advice =
        kl_format(arena, "%s. The kernel log's OOM killer lines confirm the kill.",
                  kl_fix_of(arena, NULL, KL_HOST_MEMORY_FULL, kl_framework_of(process), NULL));
    finding->wont_help = "a GPU with more memory.";
    kl_lend_advice(job, finding);
    kl_add_number(&finding->metrics, "used_bytes", (double)memory->used_bytes);
    kl_add_number(&finding->metrics, "limit_bytes", (double)memory->limit_bytes);
    kl_add_number(&finding->metrics, "resident_bytes", (double)memory->resident_bytes);
    return true;
}

struct kl_check kl_check_host_oom(const struct kl_ranks *job)
{
    return kl_check_each_end(job, check_process);
}
