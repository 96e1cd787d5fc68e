#include "decoder/findings/ranks/ranks.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_NAMED_SPANS = 6,
    MAX_JOB_SIZE = 1 << 20,
};

struct place {
    uint64_t key;
    size_t index;
};

struct kl_process_set kl_new_process_set(struct kl_report *report)
{
    return (struct kl_process_set){
        kl_arena_new(&report->arena, report->processes.count * sizeof(size_t)), 0};
}

static int smallest_first(const void *left, const void *right)
{
    return KL_DESCENDING(*(const double *)right, *(const double *)left);
}

double kl_median(double *values, size_t count)
{
    kl_sort(values, count, sizeof *values, smallest_first);
    return count ? values[count / 2] : NAN;
}

/* "1-3, 7", from numbers in order. */
static const char *spans_text(struct kl_arena *arena, const double *numbers, size_t count)
{
    const char *text = "";
    size_t first = 0;
    for (size_t spans = 0; first < count && spans < MAX_NAMED_SPANS; spans++) {
        size_t last = first;
        while (last + 1 < count && numbers[last + 1] <= numbers[last] + 1)
            last++;
        text = kl_format(arena, numbers[last] > numbers[first] ? "%s%s%.0f-%.0f" : "%s%s%.0f", text,
                         spans ? ", " : "", numbers[first], numbers[last]);
        first = last + 1;
    }
    return first < count ? kl_format(arena, "%s and %zu more", text, count - first) : text;
}

const char *kl_process_set_text(struct kl_report *report, struct kl_process_set set, bool opens)
{
    struct kl_arena *arena = &report->arena;
    const struct kl_summary *first = &report->processes.item[set.item[0]];
    bool are_ranks = true;
    bool have_pids = true;
    for (size_t index = 0; index < set.count; index++) {
        const struct kl_summary *process = &report->processes.item[set.item[index]];
        are_ranks &= process->rank >= 0;
        have_pids &= process->has_header;
    }
    if (!are_ranks && !have_pids)
        return set.count == 1 ? first->path : kl_format(arena, "%zu files", set.count);
    double *numbers = kl_new(set.count, sizeof *numbers);
    for (size_t index = 0; index < set.count; index++) {
        const struct kl_summary *process = &report->processes.item[set.item[index]];
        numbers[index] = are_ranks ? (double)process->rank : (double)process->identity.pid;
    }
    kl_median(numbers, set.count);
    bool is_one = numbers[0] == numbers[set.count - 1];
    const char *noun = are_ranks ? (is_one ? "rank" : "ranks") : (is_one ? "process" : "processes");
    char *text = set.count == report->processes.count && set.count > 2 && !is_one
                     ? kl_format(arena, "all %s %s", kl_number((double)set.count).text, noun)
                     : kl_format(arena, "%s %s", noun, spans_text(arena, numbers, set.count));
    free(numbers);
    *text = opens ? (char)toupper(*text) : *text;
    return text;
}

const struct kl_device_summary *kl_main_device(const struct kl_summary *process)
{
    const struct kl_device_summary *busiest = NULL;
    for (size_t index = 0; index < process->device_count; index++) {
        if (!busiest || process->device[index].launches > busiest->launches)
            busiest = &process->device[index];
    }
    return busiest;
}

static int by_key(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct place *)right)->key, ((const struct place *)left)->key);
}

/* Workers inherit their rank's variables, and a profiler writes a file for each of its cycles. */
static bool stands_better(const struct kl_summary *one, const struct kl_summary *other)
{
    if (one->is_profile)
        return one->origin_ns > other->origin_ns;
    return kl_all_launches(&one->counts) > kl_all_launches(&other->counts);
}

/* Without a launcher's variables, those of one command that communicate are taken for its ranks. */
static struct kl_table find_members(const struct kl_report *report)
{
    struct kl_table places = KL_TABLE_OF(struct place);
    const struct kl_summary *all = report->processes.item;
    bool any_is_ranked = false;
    for (size_t index = 0; index < report->processes.count; index++)
        any_is_ranked |= all[index].rank >= 0;
    for (size_t index = 0; index < report->processes.count && !report->spans_runs; index++) {
        const struct kl_summary *process = &all[index];
        if (any_is_ranked ? process->rank < 0
                          : !process->has_header || !process->communicates ||
                                process->identity.run_start != all->identity.run_start)
            continue;
        size_t before = places.count;
        struct place *place =
            kl_table_get(&places, any_is_ranked ? (uint64_t)process->rank : process->identity.pid);
        if (places.count > before || stands_better(process, &all[place->index]))
            place->index = index;
    }
    return places;
}

static void find_missing(struct kl_report *report, const struct kl_table *places)
{
    size_t size = report->job.size < MAX_JOB_SIZE ? report->job.size : 0;
    double *missing = kl_arena_new(&report->arena, size * sizeof *missing);
    for (size_t rank = 0; rank < size && (places->count > 1 || report->is_whole_run); rank++) {
        if (!kl_table_find(places, rank))
            missing[report->missing_count++] = (double)rank;
    }
    report->missing_ranks = missing;
    if (report->missing_count)
        report->missing_text =
            kl_format(&report->arena, "rank%s %s", kl_plural(report->missing_count),
                      spans_text(&report->arena, missing, report->missing_count));
}

struct kl_ranks kl_ranks_of(struct kl_report *report)
{
    struct kl_ranks ranks = {report, .members = kl_new_process_set(report)};
    struct kl_table places = find_members(report);
    const struct place *place = (const struct place *)places.entries;
    const struct kl_summary *first = &report->processes.item[places.count ? place->index : 0];
    bool is_one_job = !report->spans_runs;
    for (size_t index = 0; index < places.count; index++)
        is_one_job &=
            report->processes.item[place[index].index].job.checksum == first->job.checksum;
    if (is_one_job)
        report->job = first->job;
    if (is_one_job && first->rank >= 0)
        find_missing(report, &places);
    kl_sort(places.entries, places.count, sizeof *place, by_key);
    for (; is_one_job && ranks.members.count < places.count; ranks.members.count++)
        ranks.members.item[ranks.members.count] = place[ranks.members.count].index;
    kl_table_free(&places);
    return ranks;
}

struct kl_finding *kl_add_rank_finding(const struct kl_ranks *ranks, enum kl_severity severity,
                                       struct kl_process_set set, const char *cause)
{
    const struct kl_device_summary *device =
        kl_main_device(&ranks->report->processes.item[set.item[0]]);
    struct kl_finding *finding = KL_PUSH(&ranks->report->findings);
    *finding = (struct kl_finding){
        .rule = ranks->rule,
        .severity = severity,
        .process = set.item[0],
        .device = device ? device->index : 0,
        .processes = set.item,
        .process_count = set.count,
    };
    kl_add_text(&finding->metrics, "cause", cause);
    return finding;
}

static uint64_t likeness_of(const struct kl_finding *finding)
{
    const struct kl_metric *cause = kl_metric_of(&finding->metrics, "cause");
    const char *texts[] = {finding->rule, cause ? cause->text : NULL, finding->kernel};
    uint64_t key = kl_hash_mix(finding->severity == KL_INFO, finding->site.key);
    for (size_t index = 0; index < KL_COUNT(texts); index++)
        key = texts[index] ? kl_hash_bytes(key, texts[index], strlen(texts[index])) : key;
    return key;
}

struct shared {
    uint64_t key;
    size_t kept; /* its place among the findings */
    KL_LIST(size_t) processes;
};

/* A process may have the same finding twice, on two devices or two shapes. Its second then goes
 * with the other processes' second. */
static struct shared *shared_of(struct kl_table *groups, struct kl_table *taken,
                                const struct kl_finding *finding)
{
    uint64_t key = likeness_of(finding);
    struct place *seen = kl_table_get(taken, kl_hash_mix(key, finding->process));
    return kl_table_get(groups, kl_hash_mix(key, seen->index++));
}

void kl_merge_findings(struct kl_report *report)
{
    struct kl_table groups = KL_TABLE_OF(struct shared);
    struct kl_table taken = KL_TABLE_OF(struct place);
    struct kl_finding *all = report->findings.item;
    size_t kept = 0;
    for (size_t index = 0; index < report->findings.count; index++) {
        struct shared *shared = all[index].brief ? NULL : shared_of(&groups, &taken, &all[index]);
        if (shared)
            *KL_PUSH(&shared->processes) = all[index].process;
        if (shared && shared->processes.count > 1)
            continue;
        if (shared)
            shared->kept = kept;
        all[kept++] = all[index];
    }
    report->findings.count = kept;
    for (size_t index = 0; index < groups.count; index++) {
        struct shared *shared = kl_table_at(&groups, index);
        *KL_PUSH(&report->arena.owned) = shared->processes.item;
        all[shared->kept].processes = shared->processes.item;
        all[shared->kept].process_count = shared->processes.count;
    }
    kl_table_free(&groups);
    kl_table_free(&taken);
}
