#include "decoder/findings/kernels/kernel_stats.h"

#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "libkernalin/format/hash.h"

/* Launches of one shape whose lengths differ by more than this are not doing the same work. */
#define MAX_SPREAD 1.5
#define BUSY_ENOUGH_SHARE 0.9
#define OVERLAP_FACTOR 1.1

/* Launches are joined by what the recorder calls a shape, and a graph's nodes, which have no stack
 * of their own, by the rest. */
struct gathered {
    uint64_t key;
    const struct kl_counted_launch *first;
    const struct kl_counted_launch *with_arguments;
    double launches;
    double least_ns;
    double most_ns;
    double sum[KL_COUNTERS];
    double count[KL_COUNTERS];
    struct kl_shape *shape;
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
    const struct kl_inquiry *inquiry;
    const struct kl_names *names;
    struct kl_table gathered;
    struct kl_table weighed;
    struct kl_shapes *shapes;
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

/* In one book, or with KL_BOOKS in all. That is not their sum, since a call may be in one and its
 * run in the next. Each run is taken to be as long as those that were timed. */
static double work_in(const struct kl_source *source, enum kl_book book, double *runs)
{
    struct kl_source_sums all = {0};
    for (unsigned each = 0; each < KL_BOOKS; each++) {
        all.calls += source->sums[each].calls;
        all.runs += source->sums[each].runs;
        all.run_ns += source->sums[each].run_ns;
    }
    const struct kl_source_sums *sums = book == KL_BOOKS ? &all : &source->sums[book];
    *runs = fmax(sums->runs, sums->calls);
    if (sums->runs >= sums->calls)
        return sums->run_ns;
    return *runs * (all.runs > 0 ? all.run_ns / all.runs : source->length_ns[KL_LEVEL_MEAN - 1]);
}

static bool has_runs(const struct kl_source *source)
{
    return source->sums[KL_BOOK_WARM_UP].runs + source->sums[KL_BOOK_EXACT].runs > 0;
}

/* A graph that CUPTI saw into is counted by its nodes. */
static bool is_work(const struct kl_source *source, bool sees_nodes)
{
    return source->name.role <= KL_ROLE_MEMSET &&
           !(source->name.role == KL_ROLE_GRAPH && sees_nodes);
}

static void choose_base(struct builder *builder, bool sees_nodes)
{
    const struct kl_time_view *view = builder->inquiry->time;
    const struct kl_table *sources = &builder->inquiry->device->timeline.sources;
    struct kl_shapes *shapes = builder->shapes;
    double work_ns[KL_BOOKS + 1] = {0};
    double waited_ns = 0;
    for (size_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        double runs = 0;
        for (unsigned book = 0; book <= KL_BOOKS && is_work(source, sees_nodes); book++)
            work_ns[book] += work_in(source, book, &runs);
        waited_ns += source->sums[view->index].waits > 0 ? source->sums[view->index].host_ns : 0;
    }
    /* With an optimizer, steady state is the job. Without, it may be only the last of its phases.
     */
    shapes->shares_are_of_work =
        view->basis < KL_BASIS_TIMED ||
        (!builder->inquiry->model->steady.steps && work_ns[view->index] < work_ns[KL_BOOK_WARM_UP]);
    builder->base_ns = shapes->shares_are_of_work ? work_ns[KL_BOOKS] : view->total_ns;
    shapes->overlap = work_ns[view->index] > OVERLAP_FACTOR * view->busy_share * view->total_ns;
    shapes->has_one_stream = !builder->inquiry->device->timeline.side_launches;
    shapes->most_gain_share = shapes->shares_are_of_work || view->busy_share >= BUSY_ENOUGH_SHARE
                                  ? 1
                                  : waited_ns / view->total_ns;
}

static void weigh(struct builder *builder, const struct kl_source *source)
{
    const struct kl_source_name *name = &source->name;
    struct kl_launch_name launch = {(uint32_t)name->what, name->shared_units * KL_SHARED_UNIT_BYTES,
                                    name->stack, name->size, name->block};
    bool is_in_graph = name->traits & KL_IN_GRAPH;
    struct weighed *weighed =
        kl_table_get(&builder->weighed, key_of(builder->names, &launch) + is_in_graph);
    weighed->launch = launch;
    weighed->is_in_graph = is_in_graph;
    weighed->is_timed |= source->is_timed || has_runs(source);
    enum kl_book book =
        builder->shapes->shares_are_of_work ? KL_BOOKS : builder->inquiry->time->index;
    double runs = 0;
    weighed->ns += work_in(source, book, &runs);
    weighed->runs += runs;
}

static double mean_ns(const struct gathered *gathered)
{
    return gathered->sum[KL_COUNTER_NS] / gathered->count[KL_COUNTER_NS];
}

/* Another line's launches stand in only if they are as long. */
static struct gathered *counters_for(struct builder *builder, const struct kl_shape *shape)
{
    struct gathered *own =
        kl_table_find(&builder->gathered, key_of(builder->names, &shape->launch));
    for (size_t index = 0; !own && shape->is_in_graph && index < builder->gathered.count; index++) {
        struct gathered *other = kl_table_at(&builder->gathered, index);
        const struct kl_launch_name *launch = &other->first->name;
        if (name_id_of(builder->names, launch->kernel) == shape->name_id &&
            launch->grid == shape->launch.grid && launch->block == shape->launch.block &&
            fabs(mean_ns(other) / shape->ns - 1) < (MAX_SPREAD - 1) / 2)
            return other;
    }
    return own;
}

static enum kl_withheld withheld_of(const struct kl_shape *shape, const struct gathered *gathered)
{
    if (kl_kernel_waits(shape->signature))
        return KL_WAITS;
    if ((gathered ? mean_ns(gathered) : shape->ns) < KL_SHORTEST_JUDGED_NS)
        return KL_TOO_SHORT;
    if (!gathered || isnan(shape->counter[KL_DRAM_BYTES] + shape->counter[KL_COUNTER_NS]))
        return shape->is_in_graph ? KL_ONLY_IN_GRAPH : KL_NOT_MEASURED;
    return gathered->most_ns > MAX_SPREAD * gathered->least_ns ? KL_UNEVEN : KL_JUDGED;
}

static void take_counters(struct builder *builder, struct kl_shape *shape)
{
    struct gathered *gathered = counters_for(builder, shape);
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++)
        shape->counter[counter] =
            gathered ? gathered->sum[counter] / gathered->count[counter] : NAN;
    shape->measured_launches = gathered ? gathered->launches : 0;
    shape->footprint_bytes = gathered && gathered->with_arguments
                                 ? kl_footprint_bytes(&gathered->with_arguments->footprint)
                                 : NAN;
    shape->withheld = withheld_of(shape, gathered);
    kl_place_on_roofline(shape);
    if (gathered && !shape->is_in_graph)
        gathered->shape = shape;
}

/* Those whose source the user does not have, or does not write. */
static bool is_vendors(const char *signature)
{
    static const char *const marks[] = {
        "at::",  "at_cuda_detail", "c10::",        "cutlass",       "cublas",   "cudnn",
        "nvjet", "xmma",           "ampere_",      "volta_",        "turing_",  "magma",
        "cub::", "thrust::",       "flash::",      "fmha",          "triton_",  "gemv2",
        "gemvx", "gemmk1",         "splitKreduce", "cufft",         "cusparse", "cupy_",
        "nccl",  "_fusion",        "convolve_s",   "softmax_warp_", NULL};
    return kl_contains_any(signature, marks);
}

static double attribute(const struct kl_name *kernel, int32_t value)
{
    return kernel && value >= 0 ? (double)value : NAN;
}

static double product_of(uint64_t dimensions)
{
    return kl_source_size(&(struct kl_source_name){.role = KL_ROLE_KERNEL, .size = dimensions});
}

static void describe(struct builder *builder, const struct weighed *weighed, struct kl_shape *shape)
{
    const struct kl_launch_name *launch = &weighed->launch;
    const struct kl_name *name = kl_name(builder->names, launch->kernel, KL_NAME_KERNEL);
    struct kl_kernel kernel = name ? name->kernel : (struct kl_kernel){0};
    struct kl_sites *sites = builder->inquiry->sites;
    *shape = (struct kl_shape){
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
    shape->is_vendors = is_vendors(shape->signature);
    shape->occupancy = kl_occupancy_of(builder->shapes->limits, name ? &kernel : NULL,
                                       shape->threads, launch->shared_bytes);
    shape->waves = shape->blocks / shape->occupancy.blocks / builder->shapes->multiprocessors;
    take_counters(builder, shape);
}

static void link_successors(const struct builder *builder)
{
    for (size_t index = 0; index < builder->gathered.count; index++) {
        const struct gathered *gathered = kl_table_at(&builder->gathered, index);
        const struct kl_counted_launch *launch = gathered->with_arguments;
        if (!gathered->shape || !launch || !launch->next.kernel)
            continue;
        const struct gathered *next =
            kl_table_find(&builder->gathered, key_of(builder->names, &launch->next));
        gathered->shape->next = next ? next->shape : NULL;
        gathered->shape->handed_on_bytes =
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

static void list_shapes(struct builder *builder)
{
    struct kl_shapes *shapes = builder->shapes;
    struct weighed *weighed = (struct weighed *)builder->weighed.entries;
    double kernel_ns = 0;
    size_t most = builder->weighed.count < KL_MAX_SHAPES ? builder->weighed.count : KL_MAX_SHAPES;
    shapes->shape = kl_arena_new(builder->inquiry->arena, (most + 1) * sizeof *shapes->shape);
    shapes->withheld_share[KL_NOT_MEASURED] = 1;
    if (!weighed)
        return;
    kl_sort(weighed, builder->weighed.count, sizeof *weighed, heaviest_first);
    while (shapes->count < builder->weighed.count && weighed[shapes->count].ns > 0)
        kernel_ns += weighed[shapes->count++].ns;
    shapes->count = shapes->count < most ? shapes->count : most;
    for (size_t index = 0; index < shapes->count; index++) {
        describe(builder, &weighed[index], &shapes->shape[index]);
        shapes->withheld_share[KL_NOT_MEASURED] -= weighed[index].ns / kernel_ns;
        shapes->withheld_share[shapes->shape[index].withheld] += weighed[index].ns / kernel_ns;
    }
}

static void take_card(struct builder *builder)
{
    const struct kl_device *card = kl_device(builder->names, builder->inquiry->device_index);
    const struct kl_limits *limits = kl_limits(builder->names, builder->inquiry->device_index);
    builder->shapes->multiprocessors =
        card && card->multiprocessors ? (double)card->multiprocessors : NAN;
    if (limits)
        builder->shapes->limits =
            memcpy(kl_arena_new(builder->inquiry->arena, sizeof *limits), limits, sizeof *limits);
}

const struct kl_shapes *kl_shapes_of(const struct kl_inquiry *inquiry)
{
    const struct kl_table *sources = &inquiry->device->timeline.sources;
    const struct kl_table *launches = &inquiry->device->counters.launches;
    struct builder builder = {inquiry,
                              &inquiry->model->trace->names,
                              KL_TABLE_OF(struct gathered),
                              KL_TABLE_OF(struct weighed),
                              kl_arena_new(inquiry->arena, sizeof *builder.shapes),
                              0};
    take_card(&builder);
    for (size_t index = 0; index < launches->count; index++)
        gather(&builder, kl_table_at(launches, index));
    choose_base(&builder, inquiry->time->index == KL_BOOK_EXACT || inquiry->model->is_traced);
    for (size_t index = 0; index < sources->count; index++) {
        if (kl_source_at(sources, index)->name.role == KL_ROLE_KERNEL)
            weigh(&builder, kl_source_at(sources, index));
    }
    list_shapes(&builder);
    link_successors(&builder);
    kl_table_free(&builder.gathered);
    kl_table_free(&builder.weighed);
    return builder.shapes;
}

void kl_trim_shapes(struct kl_shapes *shapes, struct kl_arena *arena)
{
    while (shapes->count > KL_LISTED_SHAPES &&
           shapes->shape[shapes->count - 1].measured_launches <= 0)
        shapes->count--;
    shapes->shape = kl_arena_shrink(arena, shapes->shape, shapes->count * sizeof *shapes->shape);
    for (size_t index = 0; index < shapes->count; index++)
        shapes->shape[index].next = NULL;
}
