#include "decoder/findings/report/report.h"

#include <stdlib.h>

#include "decoder/base/parallel.h"
#include "decoder/findings/endings/abnormal_exit.h"
#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/report/merge.h"
#include "decoder/findings/report/rocm.h"
#include "decoder/findings/report/verdict.h"
#include "decoder/findings/wording.h"

#define NO_WINDOW                                                                              \
    "too little was recorded in full under KERNALIN_BUDGET; raise it, or let the job run for " \
    "longer"
#define NO_WORK "the trace holds no GPU work"

enum {
    MANY_FILES = 16,
    NAMED_SILENCED = 2,
    CORES_PER_TRACE = 2, /* the fewest with which a trace gains by threads of its own */
};

static bool was_used(const struct kl_rule_input *input)
{
    const struct kl_device_memory *memory = input->memory;
    return input->gpu->launches || input->gpu->groups.count > 1 || memory->cache.has_sequence ||
           memory->peak_held_bytes || memory->failed_alloc.happened ||
           kl_has(input->trace, KL_FINAL_SEGMENTS) || input->trace->unreadable_chunks;
}

static struct kl_check check_for(struct kl_lack lack)
{
    return (struct kl_check){lack.limits_verdict ? KL_UNAVAILABLE : KL_NOTHING_TO_CHECK,
                             lack.reason};
}

static struct kl_check run_rule(const struct kl_rule_input *input)
{
    const struct kl_rule *rule = input->rule;
    bool has_shed = kl_shedding_ns(&input->run->recorder_cost) > 0;
    if (!was_used(input))
        return (struct kl_check){KL_NOTHING_TO_CHECK, has_shed ? NO_WINDOW : NO_WORK};
    struct kl_lack lack = kl_lack_of(&input->trace->source, rule->needs);
    if (lack.reason)
        return check_for(lack);
    const char *tool = kl_fact(&input->trace->names, KL_FACT_INTRUSIVE_TOOL);
    if (rule->area == KL_ABOUT_TIME && tool)
        return (struct kl_check){
            KL_UNAVAILABLE,
            kl_format(input->arena, "%s changed the job's times; record it without that tool",
                      tool)};
    struct kl_check check = rule->check(input);
    bool is_unanswered = check.status == KL_CLEAN || check.status == KL_UNAVAILABLE;
    if (rule->area == KL_ABOUT_TIME && is_unanswered && has_shed &&
        input->time->basis < KL_BASIS_COUNTERS)
        return (struct kl_check){KL_UNAVAILABLE, NO_WINDOW};
    return check;
}

static void check_device(struct kl_report *report, struct kl_rule_input input,
                         struct kl_device_results *results)
{
    struct kl_time_view time = kl_time_view_of(input.trace, input.run, input.gpu);
    input.time = &time;
    input.replays = &results->replays;
    input.kernels = results->kernels = kl_kernel_list_of(&input);
    results->work = kl_work_list_of(&input);
    input.work = &results->work;
    const struct kl_rule *order[KL_RULE_COUNT];
    kl_order_rules(order);
    for (size_t turn = 0; turn < KL_RULE_COUNT; turn++) {
        input.rule = order[turn];
        if (!input.rule->check)
            continue;
        size_t rule = (size_t)(input.rule - kl_rules);
        size_t first_finding = input.findings->count;
        results->check[rule] = run_rule(&input);
        if (input.trace->source.is_of_rocm)
            kl_reword_for_rocm(&input, &results->check[rule], first_finding);
        if (was_used(&input) ? results->check[rule].status >= report->check[rule].status
                             : !report->check[rule].reason)
            report->check[rule] = results->check[rule];
    }
}

void kl_report_add(struct kl_report *report, const char *path, kl_progress *progress, void *context)
{
    struct kl_loaded_trace loaded;
    struct kl_model_options options = {
        report->when, .keeps_to_one_thread = report->keeps_to_one_thread,
        .symbols = report->symbols, .progress = progress, .context = context};
    const char *error = kl_load_trace(&loaded, path, report->window, options, &report->arena);
    if (error) {
        *KL_PUSH(&report->unread) = (struct kl_unread){kl_keep(&report->arena, path), error};
        return;
    }
    kl_report_analyze(report, &loaded, path);
    kl_unload_trace(&loaded);
}

void kl_report_analyze(struct kl_report *report, struct kl_loaded_trace *loaded, const char *path)
{
    const struct kl_model *model = loaded->model;
    struct kl_rule_input input = {
        .trace = model->trace,
        .run = model->run,
        .hides_minor_advice = report->hides_minor_findings,
        .process = report->processes.count,
        .limit_bytes = report->limit_bytes,
        .sites = &loaded->sites,
        .arena = &report->arena,
        .findings = &report->findings,
    };
    const struct kl_device_model *busiest = kl_busiest_device(model);
    struct kl_device_results *device_results = kl_new(KL_MAX_DEVICES, sizeof *device_results);
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        input.is_main_device = model->device[index] == busiest;
        if (model->device[index])
            check_device(report, kl_input_for(input, model->device[index]), &device_results[index]);
    }
    kl_summarize(KL_PUSH(&report->processes), path, model, input, device_results);
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++)
        kl_work_list_free(&device_results[index].work);
    free(device_results);
}

void kl_report_join(struct kl_report *report, const struct kl_report *part)
{
    for (size_t index = 0; index < part->findings.count; index++) {
        struct kl_finding *finding = KL_PUSH(&report->findings);
        *finding = part->findings.item[index];
        finding->process += report->processes.count;
    }
    for (size_t index = 0; index < part->processes.count; index++)
        *KL_PUSH(&report->processes) = part->processes.item[index];
    for (size_t index = 0; index < part->unread.count; index++)
        *KL_PUSH(&report->unread) = part->unread.item[index];
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        if (part->check[rule].reason && part->check[rule].status >= report->check[rule].status)
            report->check[rule] = part->check[rule];
    }
}

struct batch {
    struct kl_report *parts;
    const char *const *paths;
    size_t count;
    _Atomic size_t done;
    kl_progress *progress;
    void *context;
    bool trims;
};

/* A large job's ranks would each keep a thousand kernels that are never shown. */
static void trim_kernels(struct kl_report *part)
{
    for (size_t device = 0; part->processes.count && device < part->processes.item->device_count;
         device++)
        kl_trim_kernel_list((struct kl_kernel_list *)part->processes.item->device[device].kernels,
                            &part->arena);
}

static void add_part(void *context, size_t index)
{
    struct batch *batch = context;
    kl_report_add(&batch->parts[index], batch->paths[index],
                  batch->count == 1 ? batch->progress : NULL, batch->context);
    if (batch->trims)
        trim_kernels(&batch->parts[index]);
    if (batch->progress)
        batch->progress(batch->context, (double)++batch->done / (double)batch->count);
}

void kl_report_add_all(struct kl_report *report, const char *const *paths, size_t count,
                       kl_progress *progress, void *context)
{
    struct batch batch = {kl_new(count, sizeof *batch.parts),   paths, count, 0, progress, context,
                          count > MANY_FILES && !report->kernel};
    struct kl_symbol_cache *symbols = kl_symbol_cache_new();
    bool is_crowded = count * CORES_PER_TRACE > kl_core_count();
    for (size_t index = 0; index < count; index++)
        batch.parts[index] =
            (struct kl_report){report->when,
                               report->limit_bytes,
                               .window = report->window,
                               .hides_minor_findings = report->hides_minor_findings,
                               .keeps_to_one_thread = is_crowded,
                               .symbols = symbols};
    kl_parallel_for(count, SIZE_MAX, add_part, &batch);
    for (struct kl_report *part = batch.parts; part < batch.parts + count; part++) {
        kl_report_join(report, part);
        for (size_t index = 0; index < part->arena.owned.count; index++)
            *KL_PUSH(&report->arena.owned) = part->arena.owned.item[index];
        part->arena.owned.count = 0;
        kl_report_free(part);
    }
    kl_symbol_cache_free(symbols);
    free(batch.parts);
}

/* What ended the job comes first, and the cause of a hang before the hang. */
static int precedence_of(const struct kl_finding *finding)
{
    if (!finding->first_action)
        return 0;
    return kl_rule_named(finding->rule)->area == KL_ABOUT_RANKS ? 1 : 2;
}

static int most_pressing_first(const void *left, const void *right)
{
    const struct kl_finding *one = left;
    const struct kl_finding *other = right;
    int order = KL_DESCENDING(one->severity, other->severity);
    if (!order)
        order = KL_DESCENDING(precedence_of(one), precedence_of(other));
    if (!order)
        order = KL_DESCENDING(one->gain_share, other->gain_share);
    return order ? order : KL_DESCENDING(other->process, one->process);
}

const char *kl_process_set_prefix(struct kl_report *report, struct kl_process_set set)
{
    if (report->processes.count < 2)
        return "";
    return kl_format(&report->arena,
                     "%s: ", kl_process_set_text(&report->arena, &report->processes, set, true));
}

const char *kl_process_prefix(struct kl_report *report, const struct kl_summary *process)
{
    size_t index = (size_t)(process - report->processes.item);
    return kl_process_set_prefix(report, (struct kl_process_set){&index, 1});
}

const char *kl_finding_prefix(struct kl_report *report, const struct kl_finding *finding)
{
    struct kl_process_set set = {(size_t *)finding->processes, finding->process_count};
    return finding->brief ? "" : kl_process_set_prefix(report, set);
}

static bool any_kernel(const struct kl_report *report,
                       bool (*fits)(const struct kl_report *, const struct kl_kernel_stats *))
{
    for (size_t process = 0; process < report->processes.count; process++) {
        const struct kl_summary *summary = &report->processes.item[process];
        for (size_t device = 0; device < summary->device_count; device++) {
            const struct kl_kernel_list *kernels = summary->device[device].kernels;
            for (size_t index = 0; index < kernels->count; index++) {
                if (fits(report, &kernels->stats[index]))
                    return true;
            }
        }
    }
    return false;
}

static bool has_that_name(const struct kl_report *report, const struct kl_kernel_stats *stats)
{
    return stats->name && strcmp(stats->name, report->kernel) == 0;
}

bool kl_is_chosen(const struct kl_report *report, const struct kl_kernel_stats *stats)
{
    if (report->kernel_is_exact)
        return has_that_name(report, stats);
    return (stats->name && strcasestr(stats->name, report->kernel)) ||
           (stats->signature && strcasestr(stats->signature, report->kernel));
}

bool kl_choose_kernel(struct kl_report *report, const char *name)
{
    report->kernel = name;
    report->kernel_is_exact = any_kernel(report, has_that_name);
    return any_kernel(report, kl_is_chosen);
}

static struct kl_check run_ranks_rule(const struct kl_ranks *ranks)
{
    if (ranks->rule->area == KL_ABOUT_ENDING)
        return ranks->rule->compare(ranks);
    if (ranks->members.count < 2)
        return (struct kl_check){KL_NOTHING_TO_CHECK, KL_NEEDS_RANKS};
    for (size_t index = 0; index < ranks->members.count; index++) {
        struct kl_lack lack = kl_lack_of(&kl_member(ranks, index)->source, ranks->rule->needs);
        if (lack.reason)
            return check_for(lack);
    }
    return ranks->rule->compare(ranks);
}

static void judge_job(struct kl_report *report)
{
    struct kl_ranks ranks = {
        .processes = &report->processes,
        .spans_runs = report->spans_runs,
        .is_whole_run = report->is_whole_run,
        .arena = &report->arena,
        .findings = &report->findings,
        .job = &report->job,
    };
    const struct kl_rule *order[KL_RULE_COUNT];
    kl_order_rules(order);
    if (!report->spans_runs)
        kl_separate_shared_ranks(&report->processes);
    kl_find_ranks(&ranks);
    for (size_t turn = 0; turn < KL_RULE_COUNT; turn++) {
        ranks.rule = order[turn];
        if (ranks.rule->compare)
            report->check[ranks.rule - kl_rules] = run_ranks_rule(&ranks);
        if (ranks.rule->combine && ranks.members.count > 1 && ranks.rule->combine(&ranks))
            report->check[ranks.rule - kl_rules] = (struct kl_check){KL_FOUND, ""};
    }
    report->ending = kl_abnormal_exit_of(&ranks);
}

static void silence_findings(struct kl_report *report)
{
    size_t kept = 0;
    kl_read_silences_here(report->silences);
    for (size_t index = 0; index < report->findings.count; index++) {
        struct kl_finding finding = report->findings.item[index];
        if (kl_is_silenced(report->silences, &finding))
            *KL_PUSH(&report->silenced) = finding;
        else
            report->findings.item[kept++] = finding;
    }
    report->findings.count = kept;
}

const char *kl_silenced_text(struct kl_report *report)
{
    struct kl_arena *arena = &report->arena;
    size_t count = report->silenced.count;
    const char *text = kl_format(arena, "%zu finding%s:", count, kl_plural(count));
    for (size_t index = 0; index < count && index < NAMED_SILENCED; index++) {
        const struct kl_finding *finding = &report->silenced.item[index];
        text = kl_format(arena, "%s%s %s%s%s", text, index ? "," : "", finding->rule,
                         finding->site.key ? " at " : "",
                         finding->site.key ? kl_where(arena, &finding->site.place) : "");
    }
    return count ? kl_format(arena, "%s%s.", text, count > NAMED_SILENCED ? " and more" : "")
                 : NULL;
}

void kl_report_conclude(struct kl_report *report)
{
    judge_job(report);
    kl_sort(report->findings.item, report->findings.count, sizeof *report->findings.item,
            most_pressing_first);
    kl_merge_findings(report);
    if (report->silences)
        silence_findings(report);
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        if (!report->check[rule].reason)
            report->check[rule].reason = NO_WORK;
    }
    kl_give_verdict(report);
}

const struct kl_finding *kl_ending_of_job(const struct kl_report *report)
{
    const struct kl_finding *top = report->table ? report->findings.item : NULL;
    return report->ending || !top || !top->first_action ? report->ending : top;
}

void kl_report_free(struct kl_report *report)
{
    free(report->processes.item);
    free(report->unread.item);
    free(report->findings.item);
    free(report->silenced.item);
    kl_arena_free(&report->arena);
}
