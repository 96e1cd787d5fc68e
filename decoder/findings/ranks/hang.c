/* Ranks that have stopped, and the odd one out. A rank that waits is rarely the one at fault. */
#include <math.h>

#include "decoder/findings/ranks/rank_states.h"
#include "decoder/findings/wording.h"

/* A rank that lives may yet come back, from a checkpoint for one. */
#define LIVING_FACTOR 5.0
/* Hosts' clocks differ, and a scheduler takes a moment to kill them all. */
#define LEAST_LEAD_NS (1.0 * KL_SECOND)

struct explanation {
    const char *cause;
    const char *first_action;
    const char *advice;
};

static const struct explanation explanations[] = {
    [KL_RANK_WAITS] = {"mismatch", "Make the ranks call the same collectives.",
                       "make every rank call the same collectives in the same order; look for a "
                       "branch on the rank or on its data."},
    [KL_RANK_IS_STUCK] = {"stuck", "Look at that rank's kernel.",
                          "the work that it waits for has not finished; look for a kernel that "
                          "spins, an Xid error in its host's kernel log, or a message that no rank "
                          "sends."},
    [KL_RANK_IS_QUIET] = {"quiet", "See what that rank's CPU is doing.",
                          "see what its CPU code does after that line (py-spy dump shows it). If "
                          "that code is only slow, like saving a checkpoint, raise the process "
                          "group's timeout."},
    [KL_RANK_WORKS] = {"working", "Split that work, or raise the timeout.",
                       "the other ranks wait for work that this rank does alone; split that work "
                       "across ranks, or raise the process group's timeout."},
    [KL_RANK_WAS_ABSENT] = {"absent", "Read that rank's stderr.",
                            "it was killed only after another rank's wait had failed, so read its "
                            "stderr, then theirs. If it has no error, give every rank the same "
                            "number of steps."},
    [KL_RANK_EXITED] =
        {"left-early", "Give the ranks equal numbers of steps.",
         "give every rank the same number of steps (drop_last=True, even shards), or "
         "use DistributedDataParallel's join()."},
    [KL_RANK_FAILED] = {"failed", "Read that rank's stderr.",
                        "read its stderr first; any other rank's error only follows from it."},
    [KL_RANK_WAS_KILLED] =
        {"killed", "Find out what killed that rank.",
         "look in its host's kernel log and the scheduler's for the reason, such "
         "as the host's memory running out."},
};

static const struct explanation wrong_size = {
    "size-mismatch", "Give the ranks' tensors the same size.",
    "pass tensors of the same size and dtype on every rank. Pad them, or exchange the sizes first; "
    "if they should be equal, look for an earlier collective that one rank skips."};
static const struct explanation never_started = {
    "missing", "Find out why they never started.",
    "find out why the others never started, or left their traces elsewhere."};
static const struct explanation network = {
    "all-waiting", "Look at the network.",
    "no rank differs, so look at the network; NCCL_DEBUG=INFO says more."};
static const struct explanation own_work = {
    "all-waiting", "Look at their kernels.",
    "no rank differs, and none is in a collective, so look at the kernels that they wait for."};

static const char *set_text(const struct kl_job_state *job, struct kl_process_set set)
{
    return kl_process_set_text(job->arena, job->ranks->processes, set, false);
}

/* `collective` is the first that went wrong, or NULL. */
static struct kl_finding *add(struct kl_job_state *job, enum kl_severity severity,
                              struct kl_process_set odd, const struct explanation *explanation,
                              const struct kl_collective_entry *collective)
{
    double last_step = kl_last_step_of(kl_process_at(job, odd.item[0]));
    struct kl_finding *finding = kl_add_rank_finding(job->ranks, severity, odd, explanation->cause);
    struct kl_process_set alike = kl_those_like(job, odd.item[0]);
    alike = alike.count < odd.count ? alike : odd;
    for (size_t place = 0; place < odd.count; place++)
        job->is_named[odd.item[place]] = true;
    finding->gain_share = 1;
    finding->site = kl_stop_site(job, odd.item[0]);
    finding->brief = kl_state_sentence(job, alike);
    finding->title = kl_format(job->arena, "Hang: %s.", finding->brief);
    finding->first_action = explanation->first_action;
    finding->advice = kl_format(job->arena, "%s: %s",
                                kl_process_set_text(job->arena, job->ranks->processes, odd, true),
                                explanation->advice);
    kl_add_number(&finding->metrics, "last_step", last_step > 0 ? last_step : NAN);
    kl_add_number(&finding->metrics, "usual_last_step",
                  job->usual_step > 0 ? job->usual_step : NAN);
    kl_add_number(&finding->metrics, "waiting_ranks", (double)job->waiters.count);
    kl_add_number(&finding->metrics, "waited_ns",
                  job->waiters.count ? kl_waited_ns(kl_process_at(job, job->waiters.item[0]))
                                     : NAN);
    kl_add_collective_metrics(job->arena, collective, &finding->metrics);
    kl_add_state_rows(job, odd, &finding->table);
    finding->table.blamed_line_caption = "The first collective that went wrong";
    if (collective)
        kl_add_blamed_line(&finding->table, *collective->site, collective->name);
    return finding;
}

static struct kl_finding *add_by_state(struct kl_job_state *job, enum kl_severity severity,
                                       struct kl_process_set odd)
{
    return add(job, severity, odd, &explanations[job->state[odd.item[0]]],
               job->arrival[odd.item[0]].missed);
}

/* ", and never entered ...", or nothing. */
static const char *missed_text(const struct kl_job_state *job, size_t index)
{
    const struct kl_collective_entry *missed = job->arrival[index].missed;
    if (!missed || job->state[index] == KL_RANK_WAITS)
        return "";
    return kl_format(job->arena, ", and %s entered %s",
                     kl_process_at(job, index)->end.ending == KL_STILL_RUNNING ? "has not"
                                                                               : "never",
                     kl_collective_text(job->arena, missed));
}

static bool all_exited(const struct kl_job_state *job)
{
    size_t exited = 0;
    for (size_t place = 0; place < job->ranks->members.count; place++)
        exited += job->state[job->ranks->members.item[place]] == KL_RANK_EXITED;
    return exited == job->ranks->members.count;
}

static bool any_hides_collectives(const struct kl_ranks *ranks)
{
    bool hides = false;
    for (size_t place = 0; place < ranks->members.count; place++)
        hides |= kl_member(ranks, place)->as_rank.hides_collectives;
    return hides;
}

/* What differs, where kind and size do not. */
static const char *detail_text(const struct kl_mismatch *found)
{
    const struct kl_collective *odd = &found->odd->call;
    const struct kl_collective *usual = &found->usual->call;
    if (odd->communicator == KL_BY_LAUNCH || odd->op != usual->op || odd->bytes != usual->bytes)
        return "";
    return odd->root != usual->root ? " with another root" : " with another dtype";
}

/* NCCL does not check its arguments across ranks. A mismatch may hang, fail, or give wrong numbers.
 * A graph's collectives have no numbers, so one rank's may answer another's eager calls. */
static bool judge_mismatch(struct kl_job_state *job)
{
    bool has_stopped = 2 * job->waiters.count >= job->ranks->members.count;
    struct kl_mismatch found = kl_find_mismatch(job->ranks, has_stopped);
    if (!found.usual || (!has_stopped && any_hides_collectives(job->ranks)))
        return false;
    const struct kl_collective *odd = &found.odd->call;
    bool is_of_size = odd->communicator != KL_BY_LAUNCH && odd->op == found.usual->call.op &&
                      odd->root == found.usual->call.root &&
                      found.odd->site->key == found.usual->site->key;
    const char *brief =
        kl_format(job->arena, "%s called %s%s, where %s called %s", set_text(job, found.odd_ones),
                  kl_collective_text(job->arena, found.odd), detail_text(&found),
                  set_text(job, found.usual_ones), kl_collective_text(job->arena, found.usual));
    for (size_t place = 0; found.is_tie && place < found.usual_ones.count; place++)
        found.odd_ones.item[found.odd_ones.count++] = found.usual_ones.item[place];
    struct kl_finding *finding =
        add(job, all_exited(job) ? KL_WARNING : KL_CRITICAL, found.odd_ones,
            is_of_size ? &wrong_size : &explanations[KL_RANK_WAITS], found.usual);
    finding->site = *found.usual->site;
    finding->brief = brief;
    finding->title = kl_format(job->arena, "%s: %s.",
                               job->waiters.count ? "Hang" : "Mismatched collectives", brief);
    finding->table.blamed_line[0].summary =
        kl_format(job->arena, "%s, on %s", found.usual->name, set_text(job, found.usual_ones));
    kl_add_blamed_line(&finding->table, *found.odd->site,
                       kl_format(job->arena, "%s, on %s", found.odd->name,
                                 set_text(job, (struct kl_process_set){found.odd_ones.item, 1})));
    return true;
}

/* The waiter that most are like; of two, the one that is further on. */
static size_t usual_waiter(const struct kl_job_state *job)
{
    size_t leader = job->waiters.item[0];
    size_t votes = 0;
    for (size_t place = 0; place < job->waiters.count; place++) {
        size_t index = job->waiters.item[place];
        if (!votes || (votes == 1 && job->waiters.count == 2 &&
                       kl_last_step_of(kl_process_at(job, index)) >
                           kl_last_step_of(kl_process_at(job, leader))))
            leader = index;
        votes = kl_stopped_alike(job, leader, index) ? votes + 1 : votes - 1;
    }
    return leader;
}

static bool is_gone(const struct kl_job_state *job, size_t index)
{
    return kl_process_at(job, index)->end.ending != KL_STILL_RUNNING;
}

static void judge_all_waiting(struct kl_job_state *job, enum kl_severity severity)
{
    const struct kl_summary *first = kl_process_at(job, job->waiters.item[0]);
    const struct kl_collective_entry *running = kl_running_collective(first);
    const char *missing = job->ranks->job->missing_text;
    bool is_own = first->end.blockage->kernels.count && !first->as_rank.communicates;
    struct kl_finding *finding =
        add(job, severity, job->waiters, missing ? &never_started : (is_own ? &own_work : &network),
            running);
    if (missing)
        finding->title =
            kl_format(job->arena, "Hang: %s left no trace, and %s.", missing, finding->brief);
    else if (running)
        finding->title = kl_format(job->arena, "Hang: every rank entered %s, and none left it; %s.",
                                   kl_collective_text(job->arena, running), finding->brief);
}

/* The CPUs of ranks that are in one collective may have run ahead by different amounts. */
static bool are_in_one_collective(const struct kl_job_state *job)
{
    const struct kl_collective_entry *first = kl_running_collective(kl_member(job->ranks, 0));
    for (size_t place = 0; first && place < job->ranks->members.count; place++) {
        const struct kl_summary *process = kl_member(job->ranks, place);
        const struct kl_collective_entry *running = kl_running_collective(process);
        if (!process->fact[KL_FACT_PROGRESS_MARKS] || !running ||
            running->call.number != first->call.number ||
            running->call.communicator != first->call.communicator ||
            job->arrival[job->ranks->members.item[place]].unmet == running)
            return false;
    }
    return first != NULL;
}

/* A launcher kills the rest when one fails, so a death after that is no cause. With Gloo a wait
 * fails as soon as a rank leaves the group, which may be long before that rank could have exited.
 */
static void excuse_later_deaths(struct kl_job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    const struct kl_summary *first = kl_process_at(job, job->first_to_end);
    if (job->state[job->first_to_end] != KL_RANK_WAITS || !kl_has_failed(&first->end))
        return;
    enum kl_rank_state state = kl_has_paused(job, first, 1) ? KL_RANK_WORKS : KL_RANK_WAS_ABSENT;
    for (size_t place = 0; place < members->count; place++) {
        if (job->state[members->item[place]] == KL_RANK_WAS_KILLED)
            job->state[members->item[place]] = state;
    }
}

static void judge_most_waiting(struct kl_job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    size_t usual = usual_waiter(job);
    struct kl_process_set odd = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    bool all_wait = job->waiters.count == members->count;
    bool is_certain = is_gone(job, usual);
    bool are_together = all_wait && are_in_one_collective(job);
    excuse_later_deaths(job);
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (all_wait ? are_together || kl_stopped_alike(job, usual, index)
                     : job->state[index] == KL_RANK_WAITS)
            continue;
        odd.item[odd.count++] = index;
        if (index == job->first_to_end && is_gone(job, index)) {
            odd.item[odd.count - 1] = odd.item[0];
            odd.item[0] = index;
            is_certain = true;
        }
    }
    enum kl_rank_state state = odd.count ? job->state[odd.item[0]] : KL_RANK_WAITS;
    /* One that was killed together with the rest was still at work. */
    if (state == KL_RANK_WAS_KILLED && kl_has_paused(job, kl_process_at(job, usual), 1) &&
        kl_end_of(kl_process_at(job, odd.item[0])) + LEAST_LEAD_NS >
            kl_end_of(kl_process_at(job, usual)))
        state = job->state[odd.item[0]] = KL_RANK_WORKS;
    is_certain |=
        state != KL_RANK_WORKS && kl_has_paused(job, kl_process_at(job, usual), LIVING_FACTOR);
    enum kl_severity severity = is_certain ? KL_CRITICAL : KL_INFO;
    if (!odd.count) {
        judge_all_waiting(job, severity);
        return;
    }
    struct kl_finding *finding = add_by_state(job, severity, odd);
    finding->title =
        kl_format(job->arena, "Hang: %s%s; %s.", finding->brief, missed_text(job, odd.item[0]),
                  kl_state_sentence(job, kl_those_like(job, usual)));
    for (size_t place = 0; place < job->waiters.count; place++)
        job->is_named[job->waiters.item[place]] = true;
}

static bool is_behind(const struct kl_job_state *job, const struct kl_summary *process)
{
    return job->usual_step > 0 ? kl_last_step_of(process) + 1 < job->usual_step
                               : 2 * kl_launches_of(process) < job->usual_launches;
}

/* A few are stuck, and the rest have gone on without them. */
static void judge_few_stuck(struct kl_job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    struct kl_process_set stuck = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (job->state[index] == KL_RANK_WAITS ||
            (job->state[index] == KL_RANK_IS_QUIET && is_behind(job, kl_process_at(job, index))))
            stuck.item[stuck.count++] = index;
    }
    if (!stuck.count)
        return;
    const struct kl_summary *first = kl_process_at(job, stuck.item[0]);
    bool is_certain = is_gone(job, stuck.item[0]) || is_behind(job, first) ||
                      kl_has_paused(job, first, LIVING_FACTOR);
    struct explanation explanation =
        explanations[job->state[stuck.item[0]] == KL_RANK_IS_QUIET ? KL_RANK_IS_QUIET
                                                                   : KL_RANK_IS_STUCK];
    explanation.cause = explanations[KL_RANK_IS_STUCK].cause;
    add(job, is_certain ? KL_CRITICAL : KL_INFO, stuck, &explanation, NULL);
}

/* On one host the clocks agree, and a short lead is enough if the others were left in a collective.
 */
static bool died_first(const struct kl_job_state *job, size_t first, size_t second)
{
    const struct kl_summary *process = kl_process_at(job, first);
    const struct kl_summary *next = kl_process_at(job, second);
    bool shares_clock = memcmp(process->identity.boot_id, next->identity.boot_id,
                               sizeof next->identity.boot_id) == 0;
    bool is_shown =
        job->arrival[first].missed || process->end.signal || kl_has_failed(&process->end);
    return kl_end_of(process) + LEAST_LEAD_NS <= kl_end_of(next) ||
           (shares_clock && is_shown && kl_latest_end_of(process) < kl_end_of(next));
}

/* A launcher kills the rest when one fails, so of many only the first is to blame. */
static void judge_deaths(struct kl_job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    struct kl_process_set dead = kl_new_process_set(job->ranks->arena, job->ranks->processes);
    size_t first = job->first_to_end;
    size_t second = members->item[first == members->item[0]];
    size_t failures = 0;
    for (size_t place = 0; place < members->count; place++) {
        size_t index = members->item[place];
        if (job->state[index] >= KL_RANK_FAILED && !job->is_named[index])
            dead.item[dead.count++] = index;
        failures += job->state[index] == KL_RANK_FAILED;
        if (index != first &&
            kl_end_of(kl_process_at(job, index)) < kl_end_of(kl_process_at(job, second)))
            second = index;
    }
    if (2 * dead.count > members->count) {
        bool leads = died_first(job, first, second) ||
                     (job->state[first] == KL_RANK_FAILED && failures == 1);
        dead.item[0] = first;
        dead.count = leads && job->state[first] >= KL_RANK_FAILED;
    }
    if (!dead.count)
        return;
    struct kl_finding *finding = add_by_state(job, KL_WARNING, dead);
    const char *missed = missed_text(job, dead.item[0]);
    finding->title = kl_format(job->arena, "Lost rank: %s%s.", finding->brief,
                               *missed ? missed : ", unlike the others");
}

/* A rank whose GPU work holds no collective waits for nobody. */
static void assign_roles(const struct kl_job_state *job)
{
    const struct kl_process_set *members = &job->ranks->members;
    for (const size_t *index = members->item; index < members->item + members->count; index++) {
        bool is_victim =
            job->state[*index] == KL_RANK_WAITS &&
            (kl_process_at(job, *index)->end.blockage->collective_ns || job->arrival[*index].unmet);
        if (job->state[*index] == KL_RANK_IS_STUCK)
            job->ranks->role[*index] = KL_STUCK_IN_KERNEL;
        else if (is_victim)
            job->ranks->role[*index] = KL_WAITS_FOR_OTHERS;
    }
}

struct kl_check kl_check_hang(const struct kl_ranks *ranks)
{
    size_t before = ranks->findings->count;
    for (size_t index = 0; index < ranks->members.count; index++) {
        if (kl_member(ranks, index)->coverage.is_cut_short)
            return (struct kl_check){KL_NOTHING_TO_CHECK,
                                     "the window leaves out the end of the run"};
    }
    struct kl_job_state job = kl_job_state_of(ranks);
    assign_roles(&job);
    if (judge_mismatch(&job)) {
        for (size_t place = 0; place < ranks->members.count; place++)
            ranks->role[ranks->members.item[place]] = KL_WAITS_FOR_OTHERS;
    } else if (2 * job.waiters.count >= ranks->members.count) {
        judge_most_waiting(&job);
    } else {
        judge_few_stuck(&job);
        judge_deaths(&job);
    }
    return (struct kl_check){ranks->findings->count > before ? KL_FOUND : KL_CLEAN, ""};
}
