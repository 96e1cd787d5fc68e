/* The processes of one command on one host are a launch. Launches of one job that bring different
 * ranks are a run. Hosts' clocks are trusted only to a minute. */
#include "decoder/cli/grouping.h"

#include <stdlib.h>

#include "decoder/base/table.h"
#include "decoder/base/units.h"

#define SLACK_NS (60ULL * KL_SECOND)

struct held_rank {
    uint64_t key;
    uint64_t end_ns;
};

struct latest {
    uint64_t key;
    size_t index_plus_one;
};

struct group {
    struct kl_table ranks;
    uint64_t job; /* 0 if nothing ties it to another launch */
    uint64_t start_ns;
    uint64_t end_ns;
    uint32_t attempt;
    size_t run;
};

typedef KL_LIST(struct group) groups;

static uint64_t job_of(const struct kl_trace_file *file)
{
    const struct kl_job *job = &file->job;
    return file->rank >= 0 || *job->name
               ? kl_hash_bytes(job->size, job->name, strlen(job->name)) | 1
               : 0;
}

/* A shell that is preloaded itself starts many commands. Then a rank comes again once it has ended,
 * whereas a rank's own workers run beside it. */
static size_t launch_of(groups *launches, struct kl_table *latest, const struct kl_trace_file *file)
{
    uint64_t job = file->rank >= 0 ? job_of(file) + file->job.attempt : 0;
    struct latest *known = kl_table_get(latest, kl_hash_mix(kl_hash_mix(0, file->command), job));
    struct group *launch =
        launches->item && known->index_plus_one ? &launches->item[known->index_plus_one - 1] : NULL;
    const struct held_rank *held =
        launch ? kl_table_find(&launch->ranks, (uint64_t)file->rank) : NULL;
    if (!launch || (held && held->end_ns < file->start_ns)) {
        launch = KL_PUSH(launches);
        *launch = (struct group){KL_TABLE_OF(struct held_rank), job_of(file),
                                 .start_ns = file->start_ns, .attempt = file->job.attempt};
        known->index_plus_one = launches->count;
    }
    launch->end_ns = file->end_ns > launch->end_ns ? file->end_ns : launch->end_ns;
    if (file->rank >= 0) {
        struct held_rank *rank = kl_table_get(&launch->ranks, (uint64_t)file->rank);
        rank->end_ns = file->end_ns > rank->end_ns ? file->end_ns : rank->end_ns;
    }
    return known->index_plus_one - 1;
}

/* Each node counts its own restarts. Launches whose counts differ must really overlap. */
static bool may_join(const struct group *run, const struct group *launch)
{
    bool has_slack = run->ranks.count && launch->ranks.count && run->attempt == launch->attempt;
    for (size_t index = 0; index < launch->ranks.count; index++) {
        if (kl_table_find(&run->ranks,
                          ((const struct held_rank *)kl_table_at(&launch->ranks, index))->key))
            return false;
    }
    return launch->start_ns <= run->end_ns + (has_slack ? SLACK_NS : 0);
}

/* A run is kept in its first launch. */
static size_t join_launches(groups *launches, size_t first_run)
{
    struct kl_table latest = KL_TABLE_OF(struct latest);
    size_t count = first_run;
    for (struct group *launch = launches->item; launch < launches->item + launches->count;
         launch++) {
        struct latest *known = kl_table_get(&latest, launch->job);
        struct group *run = launch->job && known->index_plus_one
                                ? &launches->item[known->index_plus_one - 1]
                                : NULL;
        if (!run || !may_join(run, launch)) {
            launch->run = count++;
            known->index_plus_one = (size_t)(launch - launches->item) + 1;
            continue;
        }
        launch->run = run->run;
        run->end_ns = launch->end_ns > run->end_ns ? launch->end_ns : run->end_ns;
        for (size_t index = 0; index < launch->ranks.count; index++)
            kl_table_get(&run->ranks,
                         ((const struct held_rank *)kl_table_at(&launch->ranks, index))->key);
    }
    kl_table_free(&latest);
    return count;
}

static bool is_foreign(const struct kl_trace_file *file)
{
    return !file->has_header && !strstr(basename(file->path), KL_FILE_SUFFIX);
}

/* Snapshots and profiles say too little to be told apart, and are together the first run. A trace
 * without its header goes with the run that had begun last when it was written. */
size_t kl_group_runs(struct kl_trace_file *files, size_t count)
{
    struct kl_table latest = KL_TABLE_OF(struct latest);
    groups launches = {0};
    bool has_foreign = false;
    for (size_t index = 0; index < count; index++) {
        has_foreign |= is_foreign(&files[index]);
        if (files[index].has_header)
            files[index].run = launch_of(&launches, &latest, &files[index]);
    }
    size_t runs = launches.count ? join_launches(&launches, has_foreign) : 1;
    size_t begun = launches.count ? has_foreign : 0;
    for (struct kl_trace_file *file = files; file < files + count; file++) {
        if (file->has_header && launches.item)
            file->run = launches.item[file->run].run;
        else
            file->run = is_foreign(file) ? 0 : begun;
        begun = file->run > begun ? file->run : begun;
    }
    for (size_t index = 0; index < launches.count; index++)
        kl_table_free(&launches.item[index].ranks);
    free(launches.item);
    kl_table_free(&latest);
    return runs;
}
