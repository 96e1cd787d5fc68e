/* One kernel and grid at one line may serve several shapes. Its launches then get the mean of
 * those, by how often the windows saw each. */
#include "decoder/findings/compute/work_costs.h"

#include <math.h>

/* Timings are good to a few percent, and a GPU's clock may be above that of its stated peak. */
#define MOST_ROOF_SHARE 1.1

/* The launches of one stack, kernel and grid. */
struct launches {
    uint64_t key;
    double runs;
    double ns;
    double seen; /* in windows; the next four are sums over those */
    double flops;
    double needed_flops;
    double bytes;
    double largest_weight;
    const struct kl_operator_call *call;
    struct kl_operator_cost cost;
};

struct line_rate {
    uint64_t stack;
    double ns;
    double flops;
    double needed_flops;
    double bytes;
    const struct kl_work *known;
};

static uint64_t key_of(const struct kl_names *names, uint32_t stack, uint64_t kernel, uint64_t grid)
{
    const struct kl_name *name = kl_name(names, kernel, KL_NAME_KERNEL);
    return kl_hash_mix(kl_hash_mix(0, (uint64_t)stack << 32 | (name ? name->kernel.name : 0)),
                       grid);
}

static uint64_t key_of_work(const struct kl_names *names, const struct kl_work *work)
{
    const struct kl_call_key *name = &work->group->name;
    return key_of(names, name->stack, name->what, name->size);
}

/* A call with a kernel that steady state lacks is one of warm-up, as when cuDNN tries them all. */
static void add_call(const struct kl_names *names, struct kl_table *by_key,
                     const struct kl_operator_call *call, double times)
{
    const struct kl_operator_launch *launch = kl_operator_launches(call);
    struct launches *each[KL_MAX_OPERATOR_LAUNCHES];
    size_t count = call->launch_count <= KL_MAX_OPERATOR_LAUNCHES ? call->launch_count : 0;
    double call_ns = 0;
    double blocks = 0;
    for (size_t index = 0; index < count; index++) {
        each[index] = kl_table_find(
            by_key, key_of(names, launch[index].stack, launch[index].kernel, launch[index].grid));
        if (!each[index])
            return;
        call_ns += (double)launch[index].count * each[index]->ns / each[index]->runs;
        blocks += (double)launch[index].count * (double)kl_block_count(launch[index].grid);
    }
    struct kl_operator_cost cost = kl_cost_of_call(names, call);
    double listed_share = blocks / (blocks + (double)call->unlisted_blocks);
    for (size_t index = 0; index < count && call_ns > 0 && blocks > 0; index++) {
        struct launches *same = each[index];
        double seen = times * (double)launch[index].count;
        double weight = seen * listed_share * same->ns / same->runs / call_ns;
        same->seen += seen;
        same->flops += weight * cost.flops;
        same->needed_flops += weight * cost.needed_flops;
        same->bytes += weight * cost.bytes;
        weight *= fmax(cost.flops, 1);
        if (weight > same->largest_weight) {
            same->largest_weight = weight;
            same->call = call;
            same->cost = cost;
        }
    }
}

static enum kl_precision precision_of(const struct kl_work *work, const struct kl_gpu_peaks *peaks)
{
    unsigned type = work->cost.type;
    if (type == KL_FLOAT32)
        return kl_kernel_means(work->signature, KL_ON_CUDA_CORES) || peaks->flops[KL_IN_TF32] == 0
                   ? KL_IN_FP32
                   : KL_IN_TF32;
    if (type == KL_FLOAT16 || type == KL_BFLOAT16)
        return KL_IN_16_BITS;
    return kl_element_bytes(type) == 1 ? KL_IN_8_BITS : KL_IN_FP64;
}

/* An operator says more than a kernel's name, unless that is of a conversion. A kernel that is
 * named as a matmul has FLOPs, though its operator may be one whose FLOPs are not known. */
static void take_cost(struct kl_work *work, const struct launches *same,
                      const struct kl_gpu_peaks *peaks)
{
    double calls = work->runs / same->seen;
    work->call = same->call;
    work->cost = same->cost;
    work->flops = calls * same->flops;
    work->needed_flops = calls * same->needed_flops;
    work->bytes = calls * same->bytes;
    work->precision = precision_of(work, peaks);
    if (work->cost.kind == KL_IS_OTHER_OPERATOR && kl_multiplies(work))
        work->flops = work->needed_flops = NAN;
    if (work->cost.kind != KL_IS_OTHER_OPERATOR && work->kind != KL_TRANSPOSING_WORK)
        work->kind = work->cost.kind == KL_IS_ATTENTION ? KL_ATTENTION_WORK : KL_MATMUL_WORK;
}

static uint64_t line_key(const struct kl_work *work)
{
    return (uint64_t)work->kind << 32 | kl_stack_of_work(work);
}

/* Where shapes keep changing, windows see only some. The rest are taken to run as fast. */
static void infer_from_lines(struct kl_work_list *list)
{
    struct kl_table rates = KL_TABLE_OF(struct line_rate);
    KL_EACH_WORK (list, work) {
        if (!work->call || isnan(work->flops + work->bytes))
            continue;
        struct line_rate *rate = kl_table_get(&rates, line_key(work));
        *rate = (struct line_rate){rate->stack,
                                   rate->ns + work->ns,
                                   rate->flops + work->flops,
                                   rate->needed_flops + work->needed_flops,
                                   rate->bytes + work->bytes,
                                   work};
    }
    KL_EACH_WORK (list, work) {
        const struct line_rate *rate =
            work->call || !work->signature ? NULL : kl_table_find(&rates, line_key(work));
        if (!rate)
            continue;
        work->flops = rate->flops / rate->ns * work->ns;
        work->needed_flops = rate->needed_flops / rate->ns * work->ns;
        work->bytes = rate->bytes / rate->ns * work->ns;
        work->precision = rate->known->precision;
    }
    kl_table_free(&rates);
}

/* What comes from the L2 cache can beat DRAM's peak, and is at the roof. More FLOP/s than the peak
 * means that the kernel skipped some, as with a sliding window. */
static void place_under_roof(struct kl_work *work, const struct kl_gpu_peaks *peaks)
{
    double compute_ns =
        work->needed_flops == 0 ? 0 : work->needed_flops / peaks->flops[work->precision];
    double memory_ns = work->bytes / peaks->bytes;
    bool is_known = compute_ns <= MOST_ROOF_SHARE * work->ns && !isnan(memory_ns) &&
                    work->kind != KL_UNKNOWN_WORK;
    work->is_compute_bound = compute_ns > memory_ns;
    work->roof_ns = is_known ? fmin(fmax(compute_ns, memory_ns), work->ns) : NAN;
}

void kl_add_work_costs(const struct kl_rule_input *input, struct kl_work_list *list)
{
    const struct kl_names *names = &input->trace->names;
    struct kl_table by_key = KL_TABLE_OF(struct launches);
    KL_EACH_WORK (list, work) {
        struct launches *same = kl_table_get(&by_key, key_of_work(names, work));
        same->runs += work->runs;
        same->ns += work->ns;
    }
    for (size_t id = 0; id < names->capacity && list->count; id++) {
        const struct kl_name *name = kl_name(names, id, KL_NAME_OPERATOR_CALL);
        if (name)
            add_call(names, &by_key, name->operator_call,
                     fmax(input->run->operator_calls[id] + name->stated_calls, 1));
        list->has_shapes |= name != NULL;
    }
    KL_EACH_WORK (list, work) {
        const struct kl_call_key *name = &work->group->name;
        const struct launches *same = kl_table_find(&by_key, key_of_work(names, work));
        bool is_opaque = name->role == KL_ROLE_GRAPH && !work->group->is_divided;
        work->flops = work->needed_flops = kl_multiplies(work) || is_opaque ? NAN : 0;
        work->bytes = name->role == KL_ROLE_COPY     ? 2 * work->runs * (double)name->size
                      : name->role == KL_ROLE_MEMSET ? work->runs * (double)name->size
                                                     : NAN;
        if (name->role == KL_ROLE_KERNEL && same->call)
            take_cost(work, same, &list->peaks);
    }
    kl_table_free(&by_key);
    infer_from_lines(list);
    KL_EACH_WORK (list, work)
        place_under_roof(work, &list->peaks);
}
