#include "decoder/findings/report/merge.h"

struct repeats {
    uint64_t key;
    size_t count;
};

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

/* A process may have the same finding twice, on two GPUs or two kernels. Its second then goes
 * with the other processes' second. */
static struct shared *shared_of(struct kl_table *groups, struct kl_table *taken,
                                const struct kl_finding *finding)
{
    uint64_t key = likeness_of(finding);
    struct repeats *seen = kl_table_get(taken, kl_hash_mix(key, finding->process));
    return kl_table_get(groups, kl_hash_mix(key, seen->count++));
}

void kl_merge_findings(struct kl_report *report)
{
    struct kl_table groups = KL_TABLE_OF(struct shared);
    struct kl_table taken = KL_TABLE_OF(struct repeats);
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
