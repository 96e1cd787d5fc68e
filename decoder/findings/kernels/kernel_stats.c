#include "decoder/findings/kernels/kernel_stats.h"

#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "decoder/model/kernels/gpu_peaks.h"
#include "libkernalin/format/hash.h"

/* Launches of one configuration whose lengths differ by more than this are not doing the same work.
 */
#define MAX_SPREAD 1.5
#define BUSY_ENOUGH_SHARE 0.9
#define OVERLAP_FACTOR 1.1

/* Launches are joined by kernel, configuration and Python stack, as the recorder joins them. A
 * graph's nodes have no stack of their own, and are joined by the rest. */
struct gathered {
    uint64_t key;
    const struct kl_counted_launch *first;
    const struct kl_counted_launch *with_arguments;
    const struct kl_counted_launch *with_lines;
    double launches;
    double least_ns;
    double most_ns;
    double sum[KL_COUNTERS];
    double count[KL_COUNTERS];
    struct kl_kernel_stats *stats;
};

struct weighed {
    uint64_t key;
    struct kl_launch_name launch;
    bool is_in_graph;
    bool is_timed;
    double runs;
    double ns;
};

struct builder {
    const struct kl_rule_input *input;
    const struct kl_names *names;
    struct kl_table gathered;
    struct kl_table weighed;
    struct kl_kernel_list *kernels;
    double base_ns;
};

static uint32_t name_id_of(const struct kl_names *names, uint32_t kernel)
{
    const struct kl_name *name = kl_name(names, kernel, KL_NAME_KERNEL);
    return name ? name->kernel.name : 0;
}

static uint64_t key_of(const struct kl_names *names, const struct kl_launch_name *launch)
{
    const struct kl_name *frame = kl_frame(names, launch->stack);
    uint64_t stack = frame && frame->kind != KL_NAME_NATIVE_FRAME ? launch->stack : 0;
    uint64_t key = kl_hash_mix(0, stack << 32 | name_id_of(names, launch->kernel));
    key = kl_hash_mix(kl_hash_mix(0, key), kl_shared_units(launch->shared_bytes));
    return kl_hash_mix(kl_hash_mix(key, launch->grid), launch->block);
}

/* A change of group leaves L2 cold for the next launch, so a second one stands for both. */
static bool depends_on_l2(unsigned counter)
{
    return counter == KL_L2_HITS || counter == KL_DRAM_BYTES || counter == KL_DRAM_WRITTEN_BYTES ||
           counter == KL_DRAM_SHARE;
}

static void gather(struct builder *builder, const struct kl_counted_launch *launch)
{
    struct gathered *gathered =
        kl_table_get(&builder->gathered, key_of(builder->names, &launch->name));
    if (!gathered->first) {
        gathered->first = launch;
        gathered->least_ns = INFINITY;
    }
    if (launch->has_source_lines)
        gathered->with_lines = launch;
    gathered->launches += 1;
    gathered->least_ns = fmin(gathered->least_ns, launch->value[KL_COUNTER_NS]);
    gathered->most_ns = fmax(gathered->most_ns, launch->value[KL_COUNTER_NS]);
    if (launch->footprint.count)
        gathered->with_arguments = launch;
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++) {
        if (isnan(launch->value[counter]))
            continue;
        if (gathered->count[counter] == 1 && depends_on_l2(counter))
            gathered->sum[counter] = launch->value[counter];
        gathered->sum[counter] += launch->value[counter];
        gathered->count[counter]++;
    }
}

/* In one time class, or with KL_TIME_CLASSES in all. That is not their sum, since a launch may be
 * in one and its execution in the next. Each execution is taken to be as long as those that were
 * timed. */
static double work_in(const struct kl_call_group *group, enum kl_time_class time_class,
                      double *runs)
{
    struct kl_call_sums all = {0};
    for (unsigned each = 0; each < KL_TIME_CLASSES; each++) {
        all.calls += group->sums[each].calls;
        all.runs += group->sums[each].runs;
        all.measured_ns += group->sums[each].measured_ns;
    }
    const struct kl_call_sums *sums =
        time_class == KL_TIME_CLASSES ? &all : &group->sums[time_class];
    *runs = fmax(sums->runs, sums->calls);
    if (sums->runs >= sums->calls)
        return sums->measured_ns;
    return *runs * (all.runs > 0 ? all.measured_ns / all.runs : group->own_ns);
}

static bool has_runs(const struct kl_call_group *group)
{
    return group->sums[KL_TIME_WARM_UP].runs + group->sums[KL_TIME_EXACT].runs > 0;
}

/* A graph that CUPTI saw into is counted by its nodes. */
static bool is_work(const struct kl_call_group *group, bool sees_nodes)
{
    return group->name.role <= KL_ROLE_MEMSET && !(group->name.role == KL_ROLE_GRAPH && sees_nodes);
}

static void choose_base(struct builder *builder, bool sees_nodes)
{
    const struct kl_time_view *view = builder->input->time;
    const struct kl_table *groups = &builder->input->gpu->groups;
    struct kl_kernel_list *kernels = builder->kernels;
    double work_ns[KL_TIME_CLASSES + 1] = {0};
    double waited_ns = 0;
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        double runs = 0;
        for (unsigned time_class = 0; time_class <= KL_TIME_CLASSES && is_work(group, sees_nodes);
             time_class++)
            work_ns[time_class] += work_in(group, time_class, &runs);
        waited_ns += group->sums[view->index].waits > 0 ? group->sums[view->index].host_ns : 0;
    }
    /* With an optimizer, steady state is the job. Without, it may be only the last of its phases.
     */
    kernels->shares_are_of_work =
        view->basis < KL_BASIS_TIMED ||
        (!builder->input->run->optimizer_steps && work_ns[view->index] < work_ns[KL_TIME_WARM_UP]);
    builder->base_ns = kernels->shares_are_of_work ? work_ns[KL_TIME_CLASSES] : view->total_ns;
    kernels->overlap = work_ns[view->index] > OVERLAP_FACTOR * view->busy_share * view->total_ns;
    kernels->has_one_stream = !builder->input->gpu->side_launches;
    kernels->most_gain_share = kernels->shares_are_of_work || view->busy_share >= BUSY_ENOUGH_SHARE
                                   ? 1
                                   : waited_ns / view->total_ns;
}

static void weigh(struct builder *builder, const struct kl_call_group *group)
{
    const struct kl_call_key *name = &group->name;
    struct kl_launch_name launch = {(uint32_t)name->what, name->shared_units * KL_SHARED_UNIT_BYTES,
                                    name->stack, name->size, name->block};
    bool is_in_graph = name->traits & KL_IN_GRAPH;
    struct weighed *weighed =
        kl_table_get(&builder->weighed, key_of(builder->names, &launch) + is_in_graph);
    weighed->launch = launch;
    weighed->is_in_graph = is_in_graph;
    weighed->is_timed |= group->is_timed || has_runs(group);
    enum kl_time_class time_class =
        builder->kernels->shares_are_of_work ? KL_TIME_CLASSES : builder->input->time->index;
    double runs = 0;
    weighed->ns += work_in(group, time_class, &runs);
    weighed->runs += runs;
}

static double mean_ns(const struct gathered *gathered)
{
    return gathered->sum[KL_COUNTER_NS] / gathered->count[KL_COUNTER_NS];
}

/* Another line's launches stand in only if they are as long. */
static struct gathered *counters_for(struct builder *builder, const struct kl_kernel_stats *stats)
{
    struct gathered *own =
        kl_table_find(&builder->gathered, key_of(builder->names, &stats->launch));
    for (size_t index = 0; !own && stats->is_in_graph && index < builder->gathered.count; index++) {
        struct gathered *other = kl_table_at(&builder->gathered, index);
        const struct kl_launch_name *launch = &other->first->name;
        if (name_id_of(builder->names, launch->kernel) == stats->name_id &&
            launch->grid == stats->launch.grid && launch->block == stats->launch.block &&
            fabs(mean_ns(other) / stats->ns - 1) < (MAX_SPREAD - 1) / 2)
            return other;
    }
    return own;
}

static enum kl_withheld withheld_of(const struct kl_kernel_stats *stats,
                                    const struct gathered *gathered)
{
    if (kl_kernel_waits(stats->signature))
        return KL_WAITS;
    if ((gathered ? mean_ns(gathered) : stats->ns) < KL_SHORTEST_JUDGED_NS)
        return KL_TOO_SHORT;
    if (!gathered || isnan(stats->counter[KL_DRAM_BYTES] + stats->counter[KL_COUNTER_NS]))
        return stats->is_in_graph ? KL_ONLY_IN_GRAPH : KL_NOT_MEASURED;
    return gathered->most_ns > MAX_SPREAD * gathered->least_ns ? KL_UNEVEN : KL_JUDGED;
}

static void take_counters(struct builder *builder, struct kl_kernel_stats *stats)
{
    struct gathered *gathered = counters_for(builder, stats);
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++)
        stats->counter[counter] =
            gathered ? gathered->sum[counter] / gathered->count[counter] : NAN;
    stats->measured_launches = gathered ? gathered->launches : 0;
    stats->footprint_bytes = gathered && gathered->with_arguments
                                 ? kl_footprint_bytes(&gathered->with_arguments->footprint)
                                 : NAN;
    if (gathered && gathered->with_lines)
        memcpy(stats->source_line, gathered->with_lines->source_line, sizeof stats->source_line);
    stats->withheld = withheld_of(stats, gathered);
    kl_place_on_roofline(stats);
    if (gathered && !stats->is_in_graph)
        gathered->stats = stats;
}

static double attribute(const struct kl_name *kernel, int32_t value)
{
    return kernel && value >= 0 ? (double)value : NAN;
}

static double product_of(uint64_t dimensions)
{
    return kl_call_size(&(struct kl_call_key){.role = KL_ROLE_KERNEL, .size = dimensions});
}

static void describe(struct builder *builder, const struct weighed *weighed,
                     struct kl_kernel_stats *stats)
{
    const struct kl_launch_name *launch = &weighed->launch;
    const struct kl_name *name = kl_name(builder->names, launch->kernel, KL_NAME_KERNEL);
    struct kl_kernel kernel = name ? name->kernel : (struct kl_kernel){0};
    struct kl_sites *sites = builder->input->sites;
    *stats = (struct kl_kernel_stats){
        .launch = *launch,
        .name_id = kernel.name,
        .name = kl_kernel_name(sites, launch->kernel, false),
        .signature = kl_kernel_name(sites, launch->kernel, true),
        .site = kl_site_of(sites, launch->stack),
        .is_in_graph = weighed->is_in_graph,
        .runs = weighed->runs,
        .ns = weighed->is_timed ? weighed->ns / weighed->runs : NAN,
        .share = weighed->is_timed ? weighed->ns / builder->base_ns : NAN,
        .blocks = product_of(launch->grid),
        .threads = product_of(launch->block),
        .registers = attribute(name, kernel.registers),
        .shared_bytes = attribute(name, kernel.static_shared_bytes) + launch->shared_bytes,
        .local_bytes = attribute(name, kernel.local_bytes),
    };
    stats->is_vendors = kl_kernel_means(stats->signature, KL_VENDOR_KERNEL) != NULL;
    stats->occupancy = kl_occupancy_of(builder->kernels->limits, name ? &kernel : NULL,
                                       stats->threads, launch->shared_bytes);
    stats->waves = stats->blocks / stats->occupancy.blocks / builder->kernels->multiprocessors;
    take_counters(builder, stats);
}

static void link_successors(const struct builder *builder)
{
    for (size_t index = 0; index < builder->gathered.count; index++) {
        const struct gathered *gathered = kl_table_at(&builder->gathered, index);
        const struct kl_counted_launch *launch = gathered->with_arguments;
        if (!gathered->stats || !launch || !launch->next.kernel)
            continue;
        const struct gathered *next =
            kl_table_find(&builder->gathered, key_of(builder->names, &launch->next));
        gathered->stats->next = next ? next->stats : NULL;
        gathered->stats->handed_on_bytes =
            kl_common_bytes(&launch->footprint, &launch->next_footprint);
    }
}

static int heaviest_first(const void *left, const void *right)
{
    const struct weighed *one = left;
    const struct weighed *other = right;
    int order = KL_DESCENDING(one->ns, other->ns);
    return order ? order : KL_DESCENDING(one->key, other->key);
}

static void list_kernels(struct builder *builder)
{
    struct kl_kernel_list *kernels = builder->kernels;
    struct weighed *weighed = (struct weighed *)builder->weighed.entries;
    double kernel_ns = 0;
    size_t most = builder->weighed.count < KL_MAX_KERNELS ? builder->weighed.count : KL_MAX_KERNELS;
    kernels->stats = kl_arena_new(builder->input->arena, (most + 1) * sizeof *kernels->stats);
    kernels->withheld_share[KL_NOT_MEASURED] = 1;
    if (!weighed)
        return;
    kl_sort(weighed, builder->weighed.count, sizeof *weighed, heaviest_first);
    while (kernels->count < builder->weighed.count && weighed[kernels->count].ns > 0)
        kernel_ns += weighed[kernels->count++].ns;
    kernels->count = kernels->count < most ? kernels->count : most;
    for (size_t index = 0; index < kernels->count; index++) {
        describe(builder, &weighed[index], &kernels->stats[index]);
        kernels->withheld_share[KL_NOT_MEASURED] -= weighed[index].ns / kernel_ns;
        kernels->withheld_share[kernels->stats[index].withheld] += weighed[index].ns / kernel_ns;
    }
}

static void take_gpu_limits(struct builder *builder)
{
    const struct kl_device *gpu = kl_device(builder->names, builder->input->device_index);
    const struct kl_limits *limits = kl_limits(builder->names, builder->input->device_index);
    builder->kernels->multiprocessors =
        gpu && gpu->multiprocessors && !kl_has_part_of_gpu(builder->names)
            ? (double)gpu->multiprocessors
            : NAN;
    if (limits)
        builder->kernels->limits =
            memcpy(kl_arena_new(builder->input->arena, sizeof *limits), limits, sizeof *limits);
}

const struct kl_kernel_list *kl_kernel_list_of(const struct kl_rule_input *input)
{
    const struct kl_table *groups = &input->gpu->groups;
    const struct kl_table *launches = &input->counters->launches;
    struct builder builder = {input,
                              &input->trace->names,
                              KL_TABLE_OF(struct gathered),
                              KL_TABLE_OF(struct weighed),
                              kl_arena_new(input->arena, sizeof *builder.kernels),
                              0};
    take_gpu_limits(&builder);
    for (size_t index = 0; index < launches->count; index++)
        gather(&builder, kl_table_at(launches, index));
    choose_base(&builder, input->time->index == KL_TIME_EXACT || input->run->is_traced);
    for (size_t index = 0; index < groups->count; index++) {
        if (kl_call_group_at(groups, index)->name.role == KL_ROLE_KERNEL)
            weigh(&builder, kl_call_group_at(groups, index));
    }
    list_kernels(&builder);
    link_successors(&builder);
    kl_table_free(&builder.gathered);
    kl_table_free(&builder.weighed);
    return builder.kernels;
}

void kl_trim_kernel_list(struct kl_kernel_list *kernels, struct kl_arena *arena)
{
    while (kernels->count > KL_LISTED_KERNELS &&
           kernels->stats[kernels->count - 1].measured_launches <= 0)
        kernels->count--;
    kernels->stats =
        kl_arena_shrink(arena, kernels->stats, kernels->count * sizeof *kernels->stats);
    for (size_t index = 0; index < kernels->count; index++)
        kernels->stats[index].next = NULL;
}
