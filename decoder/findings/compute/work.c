#include "decoder/findings/compute/work.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/compute/work_costs.h"

#define LEAST_TIMED_SHARE 0.8

struct known_kind {
    uint64_t key;
    enum kl_work_kind kind;
};

static enum kl_work_kind kind_by_name(const char *signature)
{
    static const struct {
        enum kl_meaning meaning;
        enum kl_work_kind kind;
    } kinds[] = {
        {KL_GENERATED_KERNEL, KL_STREAMING_WORK},
        {KL_TRANSPOSES_IMAGES, KL_TRANSPOSING_WORK},
        {KL_ATTENDS, KL_ATTENTION_WORK},
        {KL_MATMUL, KL_MATMUL_WORK},
        {KL_THIN_MATMUL, KL_MATMUL_WORK},
        {KL_PART_OF_MATMUL, KL_MATMUL_WORK},
        {KL_MOVES_BY_INDEX, KL_INDEXING_WORK},
        {KL_COPIES, KL_COPYING_WORK},
        {KL_NORMALIZES_NCHW, KL_NCHW_NORM_WORK},
        {KL_SOFTMAX, KL_SOFTMAX_WORK},
        {KL_UPDATES_IN_ONE_PASS, KL_STREAMING_WORK},
        {KL_APPLIES_TO_LISTS, KL_LIST_WORK},
        {KL_SIMPLE_KERNEL, KL_SIMPLE_WORK},
        {KL_STREAMS_MEMORY, KL_STREAMING_WORK},
    };
    for (size_t index = 0; index < KL_COUNT(kinds); index++) {
        if (kl_kernel_means(signature, kinds[index].meaning))
            return kinds[index].kind;
    }
    return KL_UNKNOWN_WORK;
}

static enum kl_work_kind kind_of(struct kl_table *kinds, const struct kl_work *work)
{
    static const enum kl_work_kind by_role[] = {[KL_ROLE_GRAPH] = KL_UNKNOWN_WORK,
                                                [KL_ROLE_COPY] = KL_COPYING_WORK,
                                                [KL_ROLE_MEMSET] = KL_STREAMING_WORK};
    const struct kl_call_key *name = &work->group->name;
    if (name->role != KL_ROLE_KERNEL)
        return by_role[name->role];
    struct known_kind *known = kl_table_find(kinds, name->what);
    if (!known) {
        known = kl_table_add(kinds, name->what);
        known->kind = kind_by_name(work->signature);
    }
    return known->kind;
}

const struct kl_framework_row *kl_work_range_means(const struct kl_rule_input *input,
                                                   const struct kl_work *work,
                                                   enum kl_meaning meaning)
{
    const struct kl_framework_row *row = NULL;
    uint32_t id = work->group->name.range;
    for (unsigned depth = 0; id && !row && depth < KL_MAX_RANGE_DEPTH; depth++) {
        const struct kl_range_path *path = kl_table_at(&input->run->threads.paths, id - 1);
        row = kl_range_means(kl_string(&input->trace->names, path->name), meaning);
        id = path->outer;
    }
    return row;
}

/* A profile without stacks has only the range to show an optimizer's step. */
static enum kl_part_of_step part_of(const struct kl_rule_input *input, const struct kl_work *work)
{
    uint32_t stack = kl_stack_of_work(work);
    enum kl_part_of_step part =
        stack ? kl_origin_of(input->memory->process->origins, stack).part : KL_OUTSIDE_PASSES;
    if (part == KL_OUTSIDE_PASSES &&
        !kl_stack_means(&input->trace->names, stack, KL_OPTIMIZER_CLOSURE) &&
        kl_work_range_means(input, work, KL_OPTIMIZER_STEP))
        return KL_IN_OPTIMIZER;
    return part;
}

static bool computes(const struct kl_call_key *name)
{
    return name->role <= KL_ROLE_MEMSET &&
           !(name->traits & (KL_COMMUNICATES | KL_TO_DEVICE | KL_TO_HOST));
}

struct kl_work_list kl_work_list_of(const struct kl_rule_input *input)
{
    const struct kl_table *groups = &input->gpu->groups;
    enum kl_time_class time_class = input->time->index;
    struct kl_table kinds = KL_TABLE_OF(struct known_kind);
    struct kl_work_list list = {
        .item = kl_new(groups->count + 1, sizeof *list.item),
        .peaks = kl_peaks_of_gpu(&input->trace->names, input->device_index),
    };
    bool is_timed = input->time->basis >= KL_BASIS_COUNTERS && kl_has_every_call(input->trace);
    for (size_t index = 0; index < groups->count && is_timed; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        const struct kl_call_sums *sums = &group->sums[time_class];
        double ns = computes(&group->name) ? kl_gpu_ns(group, time_class) : 0;
        if (!(ns > 0))
            continue;
        struct kl_work *work = &list.item[list.count++];
        *work = (struct kl_work){group, .calls = sums->calls,
                                 .runs = sums->runs > 0 ? sums->runs : sums->calls, .ns = ns};
        if (group->name.role == KL_ROLE_KERNEL)
            work->signature = kl_kernel_name(input->sites, (uint32_t)group->name.what, true);
        work->kind = kind_of(&kinds, work);
        work->part = part_of(input, work);
        list.ns += ns;
    }
    kl_table_free(&kinds);
    if (input->time->basis < KL_BASIS_TIMED &&
        list.ns < LEAST_TIMED_SHARE * input->time->category_ns[KL_BUSY_COMPUTE])
        list.count = list.ns = 0;
    kl_add_work_costs(input, &list);
    return list;
}

void kl_work_list_free(struct kl_work_list *list)
{
    free(list->item);
}
