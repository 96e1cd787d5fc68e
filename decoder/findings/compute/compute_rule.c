#include "decoder/findings/compute/compute_rule.h"

#include <stdlib.h>

#include "decoder/findings/kernels/kernel_stats.h"

#define MOST_UNKNOWN_SHARE 0.5
#define LEAST_LINE_SHARE 0.02

struct line {
    uint64_t key;
    struct kl_site site;
    double ns;
    double saved_ns;
    struct kl_saved_work largest;
};

static void add_saved(struct kl_saving *saving, struct kl_saved_work saved)
{
    *KL_PUSH(&saving->works) = saved;
    saving->ns += saved.work->ns;
    saving->saved_ns += saved.ns;
    if (!saving->largest || saved.ns > saving->largest_ns) {
        saving->largest = saved.work;
        saving->largest_ns = saved.ns;
    }
}

void kl_save(struct kl_saving *saving, struct kl_work *work, double left, bool keeps_launches)
{
    double saved = fmax(1 - left, 0);
    add_saved(saving, (struct kl_saved_work){work, saved * work->ns});
    if (!keeps_launches)
        saving->saved_launches += saved * work->calls;
}

static void empty(struct kl_saving *saving)
{
    free(saving->works.item);
    *saving = (struct kl_saving){0};
}

void kl_join_savings(struct kl_saving *into, struct kl_saving *from)
{
    for (size_t index = 0; index < from->works.count; index++)
        add_saved(into, from->works.item[index]);
    into->saved_launches += from->saved_launches;
    empty(from);
}

double kl_gain_of(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    const struct kl_time_view *view = input->time;
    if (!saving->largest)
        return 0;
    double slack = fmin(input->kernels->most_gain_share, 1);
    double lighter_cpu = fmin(saving->saved_launches / view->totals->launches, 1);
    double share =
        kl_time_share_of_work(input, saving->saved_ns) + saving->saved_idle_ns / view->total_ns;
    return fmin(share, slack + (1 - slack) * lighter_cpu) * view->stepping_share;
}

uint32_t kl_forward_stack_of(const struct kl_names *names, uint32_t stack)
{
    const struct kl_name *frame = kl_frame(names, stack);
    for (const char *file = NULL; frame && (file = kl_string(names, frame->frame.file)) &&
                                  strcmp(file, KL_OPERATOR_FILE) == 0;)
        frame = kl_frame(names, frame->frame.caller);
    return frame && frame->kind == KL_NAME_BACKWARD_NODE && frame->frame.line ? frame->frame.line
                                                                              : stack;
}

static int most_saved_first(const void *left, const void *right)
{
    const struct line *one = left;
    const struct line *other = right;
    int order = KL_DESCENDING(one->saved_ns, other->saved_ns);
    return order ? order : KL_DESCENDING(other->key, one->key);
}

/* Sorted, and so no longer good for look-ups. */
static struct kl_table lines_of(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    struct kl_table lines = KL_TABLE_OF(struct line);
    for (size_t index = 0; index < saving->works.count; index++) {
        struct kl_saved_work saved = saving->works.item[index];
        struct kl_site site = kl_forward_site_of(input->sites, kl_stack_of_work(saved.work));
        struct line *line = kl_table_get(&lines, kl_place_key(&site));
        line->site = site;
        line->ns += saved.work->ns;
        line->saved_ns += saved.ns;
        if (!line->largest.work || saved.ns > line->largest.ns)
            line->largest = saved;
    }
    kl_sort(lines.entries, lines.count, sizeof(struct line), most_saved_first);
    return lines;
}

static struct line first_line_of(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    struct kl_table lines = lines_of(input, saving);
    struct line first = lines.count ? *(struct line *)kl_table_at(&lines, 0) : (struct line){0};
    kl_table_free(&lines);
    return first;
}

uint32_t kl_stack_of_saving(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    const struct kl_work *work = first_line_of(input, saving).largest.work;
    return work ? kl_forward_stack_of(&input->trace->names, kl_stack_of_work(work)) : 0;
}

const char *kl_line_of_saving(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    struct kl_site site = first_line_of(input, saving).site;
    return kl_site_text(input->arena, &site);
}

const char *kl_saving_time_text(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    return kl_format(input->arena, "%s of the time",
                     kl_percent(kl_time_share_of_work(input, saving->ns)).text);
}

static const char *kernel_of(const struct kl_rule_input *input, const struct kl_work *work)
{
    return work->signature ? kl_kernel_name(input->sites, (uint32_t)work->group->name.what, false)
                           : NULL;
}

static void add_lines(const struct kl_rule_input *input, const struct kl_saving *saving,
                      struct kl_finding *finding)
{
    struct kl_table lines = lines_of(input, saving);
    finding->table.blamed_line_caption = "Lines that cost the most";
    for (size_t index = 0; index < lines.count && index < KL_MAX_BLAMED_LINES; index++) {
        const struct line *line = kl_table_at(&lines, index);
        double share = kl_time_share_of_work(input, line->ns);
        if (index && line->saved_ns < LEAST_LINE_SHARE * saving->saved_ns)
            break;
        struct kl_metrics *metrics =
            kl_add_blamed_line(&finding->table, line->site,
                               kl_format(input->arena, "%s of the time", kl_percent(share).text));
        kl_add_text(metrics, "kernel", kernel_of(input, line->largest.work));
        kl_add_number(metrics, "time_share", share);
        kl_add_gain(input, metrics, finding->gain_share * line->saved_ns / saving->saved_ns);
    }
    finding->site = finding->table.blamed_line[0].site;
    kl_table_free(&lines);
}

/* The rules about single kernels then leave those alone. */
static void mark_warned(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    struct kl_table launches = KL_TABLE_OF(uint64_t);
    for (size_t index = 0; index < saving->works.count; index++) {
        struct kl_work *work = saving->works.item[index].work;
        work->is_warned_of = true;
        if (work->signature)
            kl_table_get(&launches, work->group->name.what << 32 | kl_stack_of_work(work));
    }
    for (size_t index = 0; index < input->kernels->count; index++) {
        struct kl_kernel_stats *stats = &input->kernels->stats[index];
        uint64_t key = (uint64_t)stats->launch.kernel << 32 | stats->launch.stack;
        stats->is_warned_of |= stats->withheld != KL_JUDGED && kl_table_find(&launches, key);
    }
    kl_table_free(&launches);
}

struct kl_finding *kl_add_compute_finding(const struct kl_rule_input *input,
                                          struct kl_saving *saving,
                                          struct kl_compute_wording wording)
{
    double gain = kl_gain_of(input, saving);
    if (!(gain >= KL_TIME_INFO_SHARE)) {
        empty(saving);
        return NULL;
    }
    bool warns = gain >= KL_TIME_WARNING_SHARE && !saving->is_minor &&
                 !kl_warning_of(input, "host-starvation");
    struct kl_finding *finding =
        kl_add_finding(input, warns ? KL_WARNING : KL_INFO, KL_ESTIMATED, gain);
    finding->title = wording.title;
    finding->advice = kl_format(input->arena, "%s. %s%sSaves about %s.", wording.fix,
                                wording.numerics ? wording.numerics : "",
                                wording.numerics ? " " : "", kl_time_gain_text(input, gain));
    finding->kernel = kernel_of(input, saving->largest);
    kl_add_text(&finding->metrics, "cause", wording.cause);
    kl_add_gain(input, &finding->metrics, gain);
    kl_add_number(&finding->metrics, "time_share", kl_time_share_of_work(input, saving->ns));
    kl_add_flag(&finding->metrics, "changes_numerics", wording.numerics != NULL);
    kl_add_compute_rows(input, &finding->table);
    add_lines(input, saving, finding);
    if (warns)
        mark_warned(input, saving);
    empty(saving);
    return finding;
}

struct kl_check kl_compute_check(const struct kl_rule_input *input)
{
    for (size_t index = input->findings->count; index--;) {
        const struct kl_finding *finding = &input->findings->item[index];
        if (finding->rule == input->rule->name && finding->process == input->process &&
            finding->device == input->device_index)
            return (struct kl_check){KL_FOUND, ""};
    }
    double unknown_ns = 0;
    KL_EACH_WORK (input->work, work)
        unknown_ns += work->kind == KL_UNKNOWN_WORK ? work->ns : 0;
    if (!input->work->count)
        return (struct kl_check){KL_NOTHING_TO_CHECK, "needs a loop whose kernels were timed"};
    if (unknown_ns > MOST_UNKNOWN_SHARE * input->work->ns)
        return (struct kl_check){KL_NOTHING_TO_CHECK,
                                 "most of the time is in kernels that are not known by name, or in "
                                 "CUDA graphs; " KL_NEEDS_COUNTERS};
    return (struct kl_check){KL_CLEAN, ""};
}
