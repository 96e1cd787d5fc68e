#include "decoder/findings/summary/time_summary.h"

#include <math.h>

#include "decoder/findings/wording.h"

#define SLOW_FACTOR 1.5
#define LEAST_SLOW_NS (1.0 * KL_MS)
#define LEAST_TIMED_SHARE 0.8
/* Of a slow step's extra time, for one stretch of idleness to be named as its cause. */
#define LEAST_NAMED_SHARE 0.3

enum {
    LEAST_STEPS_FOR_SLOW = 5
};

struct total {
    uint64_t key;
    struct kl_top_row row;
    double largest_ns;
    const struct kl_call_group *largest;
};

static void add_to(struct kl_table *by_key, uint64_t key, const struct kl_call_group *group,
                   const struct kl_top_row *work)
{
    struct total *total = kl_table_get(by_key, key);
    total->row.ns += work->ns;
    total->row.backward_ns += work->backward_ns;
    total->row.count += work->count;
    if (work->ns >= total->largest_ns) {
        total->largest_ns = work->ns;
        total->largest = group;
        total->row.site = work->site;
    }
}

/* Kernels that differ only in their attributes, or in who reported them, are one. */
static uint64_t kernel_key(const struct kl_names *names, const struct kl_call_key *name)
{
    const struct kl_name *kernel =
        name->role == KL_ROLE_KERNEL ? kl_name(names, name->what, KL_NAME_KERNEL) : NULL;
    return (uint64_t)name->role << 40 |
           (uint64_t)(name->traits & (KL_TO_DEVICE | KL_TO_HOST)) << 32 |
           (kernel ? kernel->kernel.name : 0);
}

const char *kl_work_name(struct kl_sites *sites, const struct kl_call_key *name, bool whole)
{
    if (name->role == KL_ROLE_KERNEL)
        return kl_kernel_name(sites, (uint32_t)name->what, whole);
    if (name->role != KL_ROLE_COPY)
        return name->role == KL_ROLE_GRAPH ? "[CUDA graph]" : "[memset]";
    if (name->traits & (KL_TO_DEVICE | KL_TO_HOST))
        return name->traits & KL_TO_HOST ? "[copy to host]" : "[copy to device]";
    return "[copy on device]";
}

/* A range has the time of all within it, and once only if it is within another of its name. */
static void add_to_ranges(const struct kl_rule_input *input, struct kl_table *by_key,
                          const struct kl_call_group *group, const struct kl_top_row *work)
{
    const struct kl_table *paths = &input->run->threads.paths;
    uint32_t seen[KL_MAX_RANGE_DEPTH];
    size_t count = 0;
    for (uint32_t id = group->name.range; id && count < KL_MAX_RANGE_DEPTH;) {
        const struct kl_range_path *path = kl_table_at(paths, id - 1);
        size_t first = 0;
        seen[count++] = path->name;
        while (seen[first] != path->name)
            first++;
        if (first == count - 1)
            add_to(by_key, path->name, group, work);
        id = path->outer;
    }
}

static int largest_first(const void *left, const void *right)
{
    const struct total *one = left;
    const struct total *other = right;
    int order = KL_DESCENDING(one->row.ns, other->row.ns);
    return order ? order : KL_DESCENDING(other->key, one->key);
}

static void take_top(const struct kl_rule_input *input, struct kl_table *by_key, bool are_ranges,
                     struct kl_top *top)
{
    kl_sort(by_key->entries, by_key->count, sizeof(struct total), largest_first);
    for (; top->count < by_key->count && top->count < KL_MAX_TOP; top->count++) {
        const struct total *total = kl_table_at(by_key, top->count);
        struct kl_top_row *row = &top->item[top->count];
        *row = total->row;
        row->name = are_ranges ? kl_keep(input->arena, kl_string(&input->trace->names, total->key))
                               : kl_work_name(input->sites, &total->largest->name, false);
        row->signature =
            are_ranges ? NULL : kl_work_name(input->sites, &total->largest->name, true);
    }
    kl_table_free(by_key);
}

/* Backward work goes to the line of the forward pass that it is for. */
static struct kl_top_row work_of(const struct kl_rule_input *input,
                                 const struct kl_call_group *group, enum kl_time_class time_class)
{
    const struct kl_call_sums *sums = &group->sums[time_class];
    struct kl_top_row work = {
        .site = kl_forward_site_of(input->sites, group->name.stack),
        .ns = kl_gpu_ns(group, time_class),
        .count = sums->runs > 0 ? sums->runs : sums->calls,
    };
    work.backward_ns = kl_site_of(input->sites, group->name.stack).backward_node ? work.ns : 0;
    return work;
}

enum kl_time_class kl_listed_class(const struct kl_time_view *view)
{
    return view->totals->launches > 0 ? view->index : KL_TIME_WARM_UP;
}

bool kl_lengths_are_known(const struct kl_device_time *gpu, enum kl_time_class time_class)
{
    const struct kl_table *groups = &gpu->groups;
    double launches = 0;
    double timed = 0;
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        if (group->sums[time_class].runs > 0)
            return true;
        launches += group->name.role <= KL_ROLE_GRAPH ? group->sums[time_class].calls : 0;
        timed += group->name.role <= KL_ROLE_GRAPH && group->is_timed
                     ? group->sums[time_class].calls
                     : 0;
    }
    return launches > 0 && timed >= LEAST_TIMED_SHARE * launches;
}

static void list_rows(const struct kl_rule_input *input, struct kl_time_summary *summary)
{
    const struct kl_table *groups = &input->gpu->groups;
    enum kl_time_class time_class = kl_listed_class(input->time);
    summary->lists_are_warm_up = time_class == KL_TIME_WARM_UP;
    if (!kl_lengths_are_known(input->gpu, time_class))
        return;
    struct kl_table kernels = KL_TABLE_OF(struct total);
    struct kl_table lines = kernels;
    struct kl_table ranges = kernels;
    summary->work_ns = 0;
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        if (group->name.role > KL_ROLE_MEMSET || kl_gpu_ns(group, time_class) <= 0)
            continue;
        struct kl_top_row work = work_of(input, group, time_class);
        summary->work_ns += work.ns;
        add_to(&kernels, kernel_key(&input->trace->names, &group->name), group, &work);
        add_to(&lines, work.site.key, group, &work);
        add_to_ranges(input, &ranges, group, &work);
    }
    take_top(input, &kernels, false, &summary->kernels);
    take_top(input, &lines, false, &summary->lines);
    take_top(input, &ranges, true, &summary->ranges);
}

static struct kl_slow_step compare(const struct kl_rule_input *input, const struct kl_step *step,
                                   const struct kl_step *usual)
{
    struct kl_slow_step slow = {step->number, (double)step->start_ns, (double)step->ns,
                                .launches = step->launches, .usual_launches = usual->launches};
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++) {
        if (step->category_ns[category] - usual->category_ns[category] > slow.extra_ns) {
            slow.extra_ns = step->category_ns[category] - usual->category_ns[category];
            slow.category = category;
        }
    }
    if (step->worst_category == slow.category &&
        step->worst_ns >= LEAST_NAMED_SHARE * slow.extra_ns)
        slow.site = kl_site_of(
            input->sites, kl_call_group_at(&input->gpu->groups, step->worst_group)->name.stack);
    return slow;
}

static void list_slow_steps(const struct kl_rule_input *input, struct kl_time_summary *summary)
{
    const struct kl_steps *steps = &input->time->totals->steps;
    double bar_ns =
        fmax(SLOW_FACTOR * summary->median_step_ns, summary->median_step_ns + LEAST_SLOW_NS);
    struct kl_step usual = {.launches = steps->launches};
    size_t count = 0;
    if (steps->lengths.count < LEAST_STEPS_FOR_SLOW || summary->basis < KL_BASIS_COUNTERS)
        return;
    memcpy(usual.category_ns, steps->category_ns, sizeof usual.category_ns);
    for (; count < KL_SLOWEST_STEPS && (double)steps->slowest[count].ns > bar_ns; count++) {
        usual.launches -= steps->slowest[count].launches;
        for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
            usual.category_ns[category] -= steps->slowest[count].category_ns[category];
    }
    double others = (double)(steps->lengths.count - count);
    usual.launches /= others;
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
        usual.category_ns[category] /= others;
    for (; summary->slow_count < count; summary->slow_count++)
        summary->slow[summary->slow_count] =
            compare(input, &steps->slowest[summary->slow_count], &usual);
}

const struct kl_time_summary *kl_time_summary_of(const struct kl_rule_input *input)
{
    const struct kl_time_view *view = input->time;
    const struct kl_time_totals *totals = view->totals;
    const struct kl_histogram *steps = &totals->steps.lengths;
    const struct kl_device_time *gpu = input->gpu;
    if (gpu->first_start_ns > gpu->last_end_ns)
        return NULL;
    struct kl_time_summary *summary = kl_arena_new(input->arena, sizeof *summary);
    *summary = (struct kl_time_summary){
        .basis = view->basis,
        .pace = view->pace,
        .total_ns = view->total_ns,
        .launches = totals->launches,
        .steps = (double)steps->count,
        .step_launches = totals->steps.launches / (double)steps->count,
        .step_spread_ns = kl_quantile(steps, 0.75) - kl_quantile(steps, 0.25),
        .median_step_ns = steps->count ? round(kl_quantile(steps, 0.5)) : NAN,
        .p95_step_ns = steps->count ? round(kl_quantile(steps, 0.95)) : NAN,
        .neighbour_share = view->neighbour_share > 0 ? view->neighbour_share : NAN,
        .throttle_cause = kl_throttle_cause(input),
        .throttled_share = totals->throttled.ns / totals->read_ns,
        .throttled_mhz = round(totals->throttled.mhz_ns / totals->throttled.ns),
        .top_mhz = (double)gpu->top_mhz,
        .work_ns = NAN,
    };
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
        summary->category_ns[category] =
            isnan(view->busy_share) ? NAN : view->category_ns[category];
    kl_add_time_rows(input, &summary->table);
    list_rows(input, summary);
    list_slow_steps(input, summary);
    return summary;
}
