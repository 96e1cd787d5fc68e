/* Ranks that have stopped, and the odd one out. A rank that waits is rarely the one at fault. */
#include <math.h>
#include <stdlib.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"

/* No wait is judged before it is this long, this many steps, and twice any pause that ended. */
#define LEAST_WAIT_NS (2.0 * KL_SECOND)
#define LEAST_WAIT_STEPS 10.0
/* A rank that lives may yet come back, from a checkpoint for one. */
#define LIVING_FACTOR 5.0
/* Hosts' clocks differ, and a scheduler takes a moment to kill them all. */
#define LEAST_LEAD_NS (1.0 * KL_SECOND)
/* How long a killed rank may have outlived its last heartbeat. */
#define MAPPED_BEAT_NS (0.05 * KL_SECOND)
#define FLUSHED_BEAT_NS (0.3 * KL_SECOND)

enum {
    MAX_GROUPS = 5
};

enum state {
    WAITS,
    IS_QUIET,
    WORKS,
    WAS_ABSENT,
    EXITED,
    FAILED,
    WAS_KILLED,
};

struct job_state {
    const struct kl_ranks *ranks;
    struct kl_arena *arena;
    enum state *state; /* by process */
    bool *is_named;
    struct kl_process_set waiters;
    size_t first_to_end;
    double patience_ns;
    double usual_step;
    double usual_launches;
};

static const struct kl_summary *process_at(const struct job_state *job, size_t index)
{
    return &job->ranks->processes->item[index];
}

static double end_of(const struct kl_summary *process)
{
    return process->end.ending == KL_STILL_RUNNING
               ? INFINITY
               : (double)process->run.origin_ns + (double)process->end.heartbeat_ns;
}

static double latest_end_of(const struct kl_summary *process)
{
    if (process->end.ending != KL_ENDED_KILLED)
        return end_of(process);
    bool is_mapped = process->identity.durability == KL_DURABLE_ON_RETURN;
    return end_of(process) + (is_mapped ? MAPPED_BEAT_NS : FLUSHED_BEAT_NS);
}

static bool has_paused(const struct job_state *job, const struct kl_summary *process, double factor)
{
    return (double)process->end.quiet_ns >=
           fmax(factor * job->patience_ns, 2 * (double)process->end.longest_pause_ns);
}

static enum state state_of(const struct job_state *job, const struct kl_summary *process)
{
    bool has_failed = process->end.ending == KL_ENDED_EXIT && process->end.exit_status > 0;
    if (process->end.wait.what &&
        (has_failed ? process->end.wait.is_for_peers || has_paused(job, process, 1)
                    : process->end.ending != KL_ENDED_EXIT && has_paused(job, process, 1)))
        return WAITS;
    if (process->end.ending == KL_ENDED_EXIT)
        return has_failed ? FAILED : EXITED;
    if (has_paused(job, process, 1))
        return IS_QUIET;
    return process->end.ending == KL_ENDED_KILLED ? WAS_KILLED : WORKS;
}

static double median_by(const struct job_state *job, double (*figure)(const struct kl_summary *))
{
    const struct kl_ranks *ranks = job->ranks;
    double *values = kl_new(ranks->members.count, sizeof *values);
    size_t known = 0;
    for (size_t index = 0; index < ranks->members.count; index++) {
        values[known] = figure(kl_member(ranks, index));
        known += !isnan(values[known]);
    }
    double median = kl_median(values, known);
    free(values);
    return median;
}

static double step_length_of(const struct kl_summary *process)
{
    return process->steps.median_ns;
}

static double step_of(const struct kl_summary *process)
{
    return (double)process->steps.last;
}

static double launches_of(const struct kl_summary *process)
{
    return process->coverage.wrapped ? NAN : (double)kl_all_launches(&process->run.counts);
}

/* A wait for other ranks was in vain if one is seen to be, or if all wait but one that has exited.
 */
static bool waits_never_ended(const struct job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    size_t waiting = 0;
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (job->state[index] == WAITS)
            return true;
        waiting += job->state[index] == WAS_KILLED && process_at(job, index)->end.wait.is_for_peers;
    }
    return job->state[job->first_to_end] == EXITED && waiting + 1 == members->count;
}

static struct job_state job_state_of(const struct kl_ranks *ranks)
{
    struct job_state job = {ranks,
                            ranks->arena,
                            kl_arena_new(ranks->arena, ranks->processes->count * sizeof *job.state),
                            kl_arena_new(ranks->arena, ranks->processes->count),
                            kl_new_process_set(ranks->arena, ranks->processes),
                            .first_to_end = ranks->members.item[0]};
    job.patience_ns = fmax(LEAST_WAIT_NS, LEAST_WAIT_STEPS * median_by(&job, step_length_of));
    job.usual_step = median_by(&job, step_of);
    job.usual_launches = median_by(&job, launches_of);
    for (size_t place = 0; place < ranks->members.count; place++) {
        size_t index = ranks->members.item[place];
        job.state[index] = state_of(&job, process_at(&job, index));
        if (latest_end_of(process_at(&job, index)) <
            latest_end_of(process_at(&job, job.first_to_end)))
            job.first_to_end = index;
    }
    bool never_ended = waits_never_ended(&job);
    for (size_t place = 0; place < ranks->members.count; place++) {
        size_t index = ranks->members.item[place];
        if (never_ended && job.state[index] == WAS_KILLED && index != job.first_to_end &&
            process_at(&job, index)->end.wait.is_for_peers)
            job.state[index] = WAITS;
        if (job.state[index] == WAITS)
            job.waiters.item[job.waiters.count++] = index;
    }
    return job;
}

static struct kl_site site_of(const struct job_state *job, size_t index)
{
    const struct kl_summary *process = process_at(job, index);
    return job->state[index] == WAITS ? process->end.wait.site : process->end.last_site;
}

/* "exited after step 99, last at train.py:61", of one rank or of several. */
static const char *doing_text(const struct job_state *job, size_t index, bool are_many)
{
    const struct kl_summary *process = process_at(job, index);
    struct kl_site site = site_of(job, index);
    const char *where = kl_site_text(job->arena, &site);
    const char *step = process->steps.last ? kl_format(job->arena, " after step %s",
                                                       kl_number(step_of(process)).text)
                                           : "";
    struct kl_quantity quiet = kl_time((double)process->end.quiet_ns);
    const char *has = process->end.ending != KL_STILL_RUNNING ? "" : (are_many ? "have " : "has ");
    switch (job->state[index]) {
    case WAITS:
        if (!has_paused(job, process, 1))
            return kl_format(job->arena, "ended%s while waiting %s at %s", step,
                             process->end.wait.what, where);
        return kl_format(job->arena, "%swaited %s %s at %s%s", has, quiet.text,
                         process->end.wait.what, where, step);
    case IS_QUIET:
        return kl_format(job->arena, "%smade no CUDA call for %s%s, last at %s", has, quiet.text,
                         step, where);
    case WORKS:
        return kl_format(job->arena, "went on working%s, last at %s", step, where);
    case WAS_ABSENT:
        return kl_format(job->arena, "took no part%s, last at %s", step, where);
    case EXITED:
        return kl_format(job->arena, "exited%s, last at %s", step, where);
    case FAILED:
        return kl_format(job->arena, "failed with status %d%s, last at %s",
                         process->end.exit_status, step, where);
    default:
        return kl_format(job->arena, "%s killed%s, last at %s", are_many ? "were" : "was", step,
                         where);
    }
}

static bool are_alike(const struct job_state *job, size_t one, size_t other)
{
    return job->state[one] == job->state[other] &&
           (job->state[one] == WORKS ||
            (process_at(job, one)->steps.last == process_at(job, other)->steps.last &&
             site_of(job, one).key == site_of(job, other).key));
}

static struct kl_process_set those_like(const struct job_state *job, size_t model)
{
    const struct kl_process_set *members = &job->ranks->members;
    struct kl_process_set set = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    for (size_t place = 0; place < members->count; place++) {
        if (are_alike(job, model, members->item[place]))
            set.item[set.count++] = members->item[place];
    }
    return set;
}

static const char *sentence_of(const struct job_state *job, struct kl_process_set set)
{
    return kl_format(job->arena, "%s %s",
                     kl_process_set_text(job->ranks->arena, job->ranks->processes, set, false),
                     doing_text(job, set.item[0], set.count > 1));
}

/* The odd ones' groups come first. */
static void fill_table(const struct job_state *job, struct kl_process_set odd,
                       struct kl_evidence_table *out)
{
    const struct kl_process_set *members = &job->ranks->members;
    size_t shown[MAX_GROUPS];
    size_t count = 0;
    out->caption = "Where each rank stopped";
    for (size_t place = 0; place < odd.count + members->count && count < MAX_GROUPS; place++) {
        size_t index = place < odd.count ? odd.item[place] : members->item[place - odd.count];
        size_t known = 0;
        while (known < count && !are_alike(job, shown[known], index))
            known++;
        if (known < count)
            continue;
        shown[count++] = index;
        kl_add_row(out, sentence_of(job, those_like(job, index)), "", NULL);
    }
}

static struct kl_finding *add(struct job_state *job, enum kl_severity severity,
                              struct kl_process_set odd, const char *cause, const char *advice)
{
    const struct kl_summary *first = process_at(job, odd.item[0]);
    struct kl_finding *finding = kl_add_rank_finding(job->ranks, severity, odd, cause);
    struct kl_process_set alike = those_like(job, odd.item[0]);
    alike = alike.count < odd.count ? alike : odd;
    for (size_t place = 0; place < odd.count; place++)
        job->is_named[odd.item[place]] = true;
    finding->gain_share = 1;
    finding->site = site_of(job, odd.item[0]);
    finding->brief = sentence_of(job, alike);
    finding->title = kl_format(job->arena, "Hang: %s.", finding->brief);
    finding->advice =
        kl_format(job->arena, "%s: %s",
                  kl_process_set_text(job->ranks->arena, job->ranks->processes, odd, true), advice);
    kl_add_number(&finding->metrics, "last_step", first->steps.last ? step_of(first) : NAN);
    kl_add_number(&finding->metrics, "usual_last_step",
                  job->usual_step > 0 ? job->usual_step : NAN);
    kl_add_number(&finding->metrics, "waiting_ranks", (double)job->waiters.count);
    kl_add_number(&finding->metrics, "waited_ns",
                  job->waiters.count ? (double)process_at(job, job->waiters.item[0])->end.quiet_ns
                                     : NAN);
    fill_table(job, odd, &finding->table);
    return finding;
}

static const struct {
    const char *cause;
    const char *advice;
} explanations[] = {
    [WAITS] = {"mismatch",
               "make every rank call the same collectives in the same order; look for a "
               "branch on the rank or on its data."},
    [IS_QUIET] = {"quiet",
                  "see what its CPU code does after that line (py-spy dump shows it). If that code "
                  "is only slow, like saving a checkpoint, raise the process group's timeout."},
    [WORKS] = {"working", "the other ranks wait for work that this rank does alone; split that "
                          "work across ranks, or raise "
                          "the process group's timeout."},
    [WAS_ABSENT] = {"absent",
                    "it was killed only after another rank's wait had failed, so read its stderr, "
                    "then theirs. If it has no error, give every rank the same number of steps."},
    [EXITED] = {"left-early", "give every rank the same number of steps (drop_last=True, even "
                              "shards), or use DistributedDataParallel's join()."},
    [FAILED] = {"failed", "read its stderr first; any other rank's error only follows from it."},
    [WAS_KILLED] = {"killed",
                    "look in its host's kernel log and the scheduler's for the reason, such "
                    "as the host's memory running out."},
};

/* The waiter that most are like; of two, the one that is further on. */
static size_t usual_waiter(const struct job_state *job)
{
    size_t leader = job->waiters.item[0];
    size_t votes = 0;
    for (size_t place = 0; place < job->waiters.count; place++) {
        size_t index = job->waiters.item[place];
        if (!votes || (votes == 1 && job->waiters.count == 2 &&
                       process_at(job, index)->steps.last > process_at(job, leader)->steps.last))
            leader = index;
        votes = are_alike(job, leader, index) ? votes + 1 : votes - 1;
    }
    return leader;
}

static bool is_gone(const struct job_state *job, size_t index)
{
    return process_at(job, index)->end.ending != KL_STILL_RUNNING;
}

static void judge_all_waiting(struct job_state *job, enum kl_severity severity)
{
    const char *missing = job->ranks->job->missing_text;
    struct kl_finding *finding =
        add(job, severity, job->waiters, missing ? "missing" : "all-waiting",
            missing ? "find out why the others never started, or left their traces elsewhere."
                    : "no rank differs, so look at the network; NCCL_DEBUG=INFO says more.");
    if (missing)
        finding->title =
            kl_format(job->arena, "Hang: %s left no trace, and %s.", missing, finding->brief);
}

/* A launcher kills the rest when one fails, so a death after that is no cause. With Gloo a wait
 * fails as soon as a rank leaves the group, which may be long before that rank could have exited.
 */
static void excuse_later_deaths(struct job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    const struct kl_summary *first = process_at(job, job->first_to_end);
    if (job->state[job->first_to_end] != WAITS || first->end.ending != KL_ENDED_EXIT)
        return;
    enum state state = has_paused(job, first, 1) ? WORKS : WAS_ABSENT;
    for (size_t place = 0; place < members->count; place++) {
        if (job->state[members->item[place]] == WAS_KILLED)
            job->state[members->item[place]] = state;
    }
}

static void judge_most_waiting(struct job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    size_t usual = usual_waiter(job);
    struct kl_process_set odd = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    bool all_wait = job->waiters.count == members->count;
    bool is_certain = is_gone(job, usual);
    excuse_later_deaths(job);
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (all_wait ? are_alike(job, usual, index) : job->state[index] == WAITS)
            continue;
        odd.item[odd.count++] = index;
        if (index == job->first_to_end && is_gone(job, index)) {
            odd.item[odd.count - 1] = odd.item[0];
            odd.item[0] = index;
            is_certain = true;
        }
    }
    enum state state = odd.count ? job->state[odd.item[0]] : WAITS;
    /* One that was killed together with the rest was still at work. */
    if (state == WAS_KILLED && has_paused(job, process_at(job, usual), 1) &&
        end_of(process_at(job, odd.item[0])) + LEAST_LEAD_NS > end_of(process_at(job, usual)))
        state = job->state[odd.item[0]] = WORKS;
    is_certain |= state != WORKS && has_paused(job, process_at(job, usual), LIVING_FACTOR);
    enum kl_severity severity = is_certain ? KL_CRITICAL : KL_INFO;
    if (!odd.count) {
        judge_all_waiting(job, severity);
        return;
    }
    struct kl_finding *finding =
        add(job, severity, odd, explanations[state].cause, explanations[state].advice);
    finding->title = kl_format(job->arena, "Hang: %s; %s.", finding->brief,
                               sentence_of(job, those_like(job, usual)));
    for (size_t place = 0; place < job->waiters.count; place++)
        job->is_named[job->waiters.item[place]] = true;
}

static bool is_behind(const struct job_state *job, const struct kl_summary *process)
{
    return job->usual_step > 0 ? step_of(process) + 1 < job->usual_step
                               : 2 * launches_of(process) < job->usual_launches;
}

/* A few are stuck, and the rest have gone on without them. */
static void judge_few_stuck(struct job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    struct kl_process_set stuck = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (job->state[index] == WAITS ||
            (job->state[index] == IS_QUIET && is_behind(job, process_at(job, index))))
            stuck.item[stuck.count++] = index;
    }
    if (!stuck.count)
        return;
    const struct kl_summary *first = process_at(job, stuck.item[0]);
    bool is_certain = is_gone(job, stuck.item[0]) || is_behind(job, first) ||
                      has_paused(job, first, LIVING_FACTOR);
    add(job, is_certain ? KL_CRITICAL : KL_INFO, stuck, "stuck",
        job->state[stuck.item[0]] == IS_QUIET
            ? explanations[IS_QUIET].advice
            : "the work that it waits for has not finished; look for a kernel that spins, an Xid "
              "error in its "
              "host's kernel log, or a message that no rank sends.");
}

/* A launcher kills the rest when one fails, so of many only the first is to blame. */
static void judge_deaths(struct job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    struct kl_process_set dead = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    size_t first = job->first_to_end;
    double second_end_ns = INFINITY;
    size_t failures = 0;
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (job->state[index] >= FAILED && !job->is_named[index])
            dead.item[dead.count++] = index;
        failures += job->state[index] == FAILED;
        if (index != first)
            second_end_ns = fmin(second_end_ns, end_of(process_at(job, index)));
    }
    if (2 * dead.count > members->count) {
        bool leads = end_of(process_at(job, first)) + LEAST_LEAD_NS <= second_end_ns ||
                     (job->state[first] == FAILED && failures == 1);
        dead.item[0] = first;
        dead.count = leads && job->state[first] >= FAILED;
    }
    if (!dead.count)
        return;
    enum state state = job->state[dead.item[0]];
    struct kl_finding *finding =
        add(job, KL_WARNING, dead, explanations[state].cause, explanations[state].advice);
    finding->title = kl_format(job->arena, "Lost rank: %s, unlike the others.", finding->brief);
}

struct kl_check kl_check_hang(const struct kl_ranks *ranks)
{
    size_t before = ranks->findings->count;
    for (size_t index = 0; index < ranks->members.count; index++) {
        if (kl_member(ranks, index)->coverage.is_cut_short)
            return (struct kl_check){KL_NOTHING_TO_CHECK,
                                     "the window leaves out the end of the run"};
    }
    struct job_state job = job_state_of(ranks);
    if (2 * job.waiters.count >= ranks->members.count) {
        judge_most_waiting(&job);
    } else {
        judge_few_stuck(&job);
        judge_deaths(&job);
    }
    return (struct kl_check){ranks->findings->count > before ? KL_FOUND : KL_CLEAN, ""};
}
