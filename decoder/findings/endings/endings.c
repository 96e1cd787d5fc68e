#include "decoder/findings/endings/endings.h"

enum {
    MOST_NAMED = 4, /* in a title */
    MOST_NAME_BYTES = 60,
};

struct kl_finding *kl_add_ending(const struct kl_ranks *job, enum kl_severity severity,
                                 size_t process, const char *cause)
{
    struct kl_process_set set = {kl_arena_new(job->arena, sizeof *set.item), 1};
    set.item[0] = process;
    return kl_add_rank_finding(job, severity, set, cause);
}

void kl_lend_advice(const struct kl_ranks *job, const struct kl_finding *cause)
{
    for (struct kl_finding *finding = job->findings->item; finding < cause; finding++) {
        if (finding->process == cause->process && strcmp(finding->rule, "hang") == 0)
            finding->advice = cause->advice;
    }
}

bool kl_has_critical(const struct kl_ranks *job, size_t process, const char *rule)
{
    for (size_t index = 0; index < job->findings->count; index++) {
        const struct kl_finding *finding = &job->findings->item[index];
        if (finding->process == process && finding->severity == KL_CRITICAL &&
            strcmp(finding->rule, rule) == 0)
            return true;
    }
    return false;
}

struct kl_check kl_check_each_end(const struct kl_ranks *job,
                                  bool (*check)(const struct kl_ranks *job, size_t process))
{
    struct kl_check result = {KL_NOTHING_TO_CHECK, KL_NEEDS_ENDING};
    for (size_t index = 0; index < job->processes->count; index++) {
        const struct kl_summary *process = &job->processes->item[index];
        if (!kl_provides(&process->source, KL_ENDING) || process->coverage.is_cut_short)
            continue;
        bool is_found = check(job, index);
        result = (struct kl_check){is_found || result.status == KL_FOUND ? KL_FOUND : KL_CLEAN, ""};
    }
    return result;
}

const char *kl_framework_of(const struct kl_summary *process)
{
    return process->fact[KL_FACT_ALLOCATOR_ROUTE] ? KL_PYTORCH : KL_CUDA;
}

const char *kl_at_line(struct kl_arena *arena, const struct kl_site *site)
{
    return site->place.line ? kl_format(arena, " at %s", kl_site_text(arena, site)) : "";
}

static const char *name_of(struct kl_arena *arena, const struct kl_suspect *suspect)
{
    if (suspect->kernel)
        return kl_clip(arena, suspect->kernel, MOST_NAME_BYTES);
    return suspect->is_graph ? "a CUDA graph" : "an unnamed kernel";
}

const char *kl_suspect_text(struct kl_arena *arena, const struct kl_suspect *suspect)
{
    return kl_format(arena, "%s%s", name_of(arena, suspect), kl_at_line(arena, &suspect->site));
}

const char *kl_suspects_text(struct kl_arena *arena, const struct kl_suspects *suspects)
{
    const char *first = kl_suspect_text(arena, suspects->item);
    if (suspects->distinct == 1)
        return first;
    const char *among =
        kl_format(arena, "one of %s launches", kl_number((double)suspects->launches).text);
    if (suspects->leaders > MOST_NAMED)
        return kl_format(arena, "%s, such as %s", among, first);
    const char *named = first;
    for (size_t index = 1; index < suspects->leaders; index++)
        named = kl_format(arena, "%s%s%s", named, index + 1 < suspects->leaders ? ", " : " or ",
                          kl_suspect_text(arena, &suspects->item[index]));
    return kl_format(arena, "%s%s%s", among,
                     suspects->leaders < suspects->distinct ? ", most likely " : ": ", named);
}

void kl_list_suspects(struct kl_arena *arena, const struct kl_suspects *suspects,
                      struct kl_finding *finding)
{
    struct kl_evidence_table *table = &finding->table;
    kl_add_number(&finding->metrics, "suspect_launches", (double)suspects->launches);
    kl_add_number(&finding->metrics, "suspects", (double)suspects->distinct);
    if (!suspects->count)
        return;
    finding->evidence = suspects->distinct == 1 ? KL_MEASURED : KL_ESTIMATED;
    finding->site = suspects->item->site;
    finding->kernel = suspects->item->kernel;
    table->lists_every_line = true;
    table->blamed_line_caption =
        suspects->distinct == 1 ? "The launch" : "Suspects, likeliest first";
    for (const struct kl_suspect *suspect = suspects->item;
         suspect < suspects->item + suspects->count; suspect++) {
        struct kl_metrics *metrics =
            kl_add_blamed_line(table, suspect->site,
                               kl_format(arena, suspect->launches > 1 ? "%s, %zu times" : "%s",
                                         name_of(arena, suspect), suspect->launches));
        kl_add_text(metrics, "kernel", suspect->kernel);
        kl_add_number(metrics, "launches", (double)suspect->launches);
    }
    if (suspects->distinct > suspects->count)
        table->remark = kl_format(arena, "and %zu more", suspects->distinct - suspects->count);
}

const char *kl_narrowing_text(const struct kl_summary *process, const struct kl_suspects *suspects)
{
    const char *marks = process->fact[KL_FACT_PROGRESS_MARKS];
    if (!suspects->count && process->run.counts.shed_launches)
        return " To name the launch, record again without KERNALIN_BUDGET.";
    if (suspects->leaders == 1 && suspects->item->is_graph)
        return " To name the kernel, run that part without the graph.";
    return suspects->distinct > 1 && !(marks && strcmp(marks, "all") == 0)
               ? " To name the exact launch, record again with KERNALIN_PROGRESS_MARKS=all."
               : "";
}
