#include "decoder/findings/ranks/ranks.h"

#include <math.h>

enum {
    MAX_JOB_SIZE = 1 << 20
};

struct place {
    uint64_t key;
    size_t index;
};

static int by_key(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct place *)right)->key, ((const struct place *)left)->key);
}

double kl_end_of(const struct kl_summary *process)
{
    return process->end.ending == KL_STILL_RUNNING
               ? INFINITY
               : (double)process->run.origin_ns + (double)process->end.heartbeat_ns;
}

/* Each node counts its own restarts, so the attempt may differ. */
static bool are_of_one_job(const struct kl_summary *one, const struct kl_summary *other)
{
    bool overlap = (double)one->run.origin_ns <= kl_end_of(other) &&
                   (double)other->run.origin_ns <= kl_end_of(one);
    return strcmp(one->job.name, other->job.name) == 0 && one->job.size == other->job.size &&
           (one->job.attempt == other->job.attempt || overlap);
}

static bool has_twin(const kl_processes *processes, const struct kl_summary *process)
{
    for (const struct kl_summary *other = processes->item; other < process; other++) {
        if (other->rank == process->rank && other->as_rank.communicates &&
            other->identity.run_start == process->identity.run_start &&
            other->identity.pid != process->identity.pid &&
            (double)other->run.origin_ns < kl_end_of(process) &&
            (double)process->run.origin_ns < kl_end_of(other))
            return true;
    }
    return false;
}

static bool any_shares_rank(const kl_processes *processes)
{
    for (size_t index = 0; index < processes->count; index++) {
        const struct kl_summary *process = &processes->item[index];
        if (process->rank >= 0 && process->coverage.has_header && process->as_rank.communicates &&
            has_twin(processes, process))
            return true;
    }
    return false;
}

/* By NCCL. 0 unless all that communicate give that size, and it has room for them. */
static uint32_t agreed_world_size(const kl_processes *processes)
{
    uint32_t size = 0;
    size_t count = 0;
    for (size_t index = 0; index < processes->count; index++) {
        const struct kl_rank_summary *rank = &processes->item[index].as_rank;
        if (!rank->communicates)
            continue;
        if (count++ && rank->world_size != size)
            return 0;
        size = rank->world_size;
    }
    return size >= count ? size : 0;
}

void kl_separate_shared_ranks(kl_processes *processes)
{
    if (!any_shares_rank(processes))
        return;
    uint32_t size = agreed_world_size(processes);
    for (size_t index = 0; index < processes->count; index++) {
        struct kl_summary *process = &processes->item[index];
        process->shares_rank = true;
        process->rank =
            size && process->as_rank.communicates ? (int)process->as_rank.world_rank : -1;
        process->job.size = size;
    }
}

/* Workers inherit their rank's variables, and a profiler writes a file for each of its cycles. */
static bool stands_better(const struct kl_summary *one, const struct kl_summary *other)
{
    if (!kl_provides(&one->source, KL_WHOLE_RUN))
        return one->run.origin_ns > other->run.origin_ns;
    return kl_all_launches(&one->run.counts) > kl_all_launches(&other->run.counts);
}

/* Without a launcher's variables, those of one command that communicate are taken for its ranks. */
static struct kl_table find_members(const struct kl_ranks *ranks)
{
    struct kl_table places = KL_TABLE_OF(struct place);
    const struct kl_summary *all = ranks->processes->item;
    bool any_is_ranked = false;
    for (size_t index = 0; index < ranks->processes->count; index++)
        any_is_ranked |= all[index].rank >= 0;
    for (size_t index = 0; index < ranks->processes->count && !ranks->spans_runs; index++) {
        const struct kl_summary *process = &all[index];
        if (any_is_ranked ? process->rank < 0
                          : !process->coverage.has_header || !process->as_rank.communicates ||
                                (process->identity.run_start != all->identity.run_start &&
                                 !process->shares_rank))
            continue;
        size_t before = places.count;
        uint64_t unranked =
            (uint64_t)process->identity.pid << 32 | (process->shares_rank ? index : 0);
        struct place *place =
            kl_table_get(&places, any_is_ranked ? (uint64_t)process->rank : unranked);
        if (places.count > before || stands_better(process, &all[place->index]))
            place->index = index;
    }
    return places;
}

static void find_missing(const struct kl_ranks *ranks, const struct kl_table *places)
{
    size_t size = ranks->job->identity.size < MAX_JOB_SIZE ? ranks->job->identity.size : 0;
    double *missing = kl_arena_new(ranks->arena, size * sizeof *missing);
    for (size_t rank = 0; rank < size && (places->count > 1 || ranks->is_whole_run); rank++) {
        if (!kl_table_find(places, rank))
            missing[ranks->job->missing_count++] = (double)rank;
    }
    ranks->job->missing_ranks = missing;
    if (ranks->job->missing_count)
        ranks->job->missing_text =
            kl_format(ranks->arena, "rank%s %s", kl_plural(ranks->job->missing_count),
                      kl_spans_text(ranks->arena, missing, ranks->job->missing_count));
}

void kl_find_ranks(struct kl_ranks *ranks)
{
    ranks->members = kl_new_process_set(ranks->arena, ranks->processes);
    ranks->role = kl_arena_new(ranks->arena, ranks->processes->count * sizeof *ranks->role);
    struct kl_table places = find_members(ranks);
    const struct place *place = (const struct place *)places.entries;
    const struct kl_summary *first = &ranks->processes->item[places.count ? place->index : 0];
    bool is_one_job = !ranks->spans_runs;
    for (size_t index = 0; index < places.count; index++)
        is_one_job &= are_of_one_job(&ranks->processes->item[place[index].index], first);
    if (is_one_job)
        ranks->job->identity = first->job;
    if (is_one_job && first->rank >= 0)
        find_missing(ranks, &places);
    kl_sort(places.entries, places.count, sizeof *place, by_key);
    for (; is_one_job && ranks->members.count < places.count; ranks->members.count++)
        ranks->members.item[ranks->members.count] = place[ranks->members.count].index;
    kl_table_free(&places);
}

struct kl_finding *kl_add_rank_finding(const struct kl_ranks *ranks, enum kl_severity severity,
                                       struct kl_process_set set, const char *cause)
{
    const struct kl_device_summary *device = kl_main_device(&ranks->processes->item[set.item[0]]);
    struct kl_finding *finding = KL_PUSH(ranks->findings);
    *finding = (struct kl_finding){
        .rule = ranks->rule->name,
        .severity = severity,
        .process = set.item[0],
        .device = device ? device->index : 0,
        .processes = set.item,
        .process_count = set.count,
    };
    kl_add_text(&finding->metrics, "cause", cause);
    return finding;
}
