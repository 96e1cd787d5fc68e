/* The work that one GPU computed in steady state: for each call group, its time, what kind of work
 * it is, and where windows saw it, its FLOPs and bytes. An unknown figure is NAN. */
#ifndef KL_FINDINGS_COMPUTE_WORK_H
#define KL_FINDINGS_COMPUTE_WORK_H

#include "decoder/findings/time/steady_time.h"
#include "decoder/model/kernels/gpu_peaks.h"
#include "decoder/model/kernels/operator_cost.h"

enum kl_work_kind {
    KL_MATMUL_WORK, /* or a convolution */
    KL_ATTENTION_WORK,
    KL_TRANSPOSING_WORK, /* between NCHW and NHWC */
    KL_COPYING_WORK,
    KL_SIMPLE_WORK, /* one arithmetic operation or reduction */
    KL_SOFTMAX_WORK,
    KL_NCHW_NORM_WORK,
    KL_LIST_WORK, /* a foreach operation */
    KL_INDEXING_WORK,
    KL_STREAMING_WORK, /* any other that should only be bound by memory */
    KL_UNKNOWN_WORK,
};

struct kl_work {
    const struct kl_call_group *group;
    const char *signature; /* of a kernel; may be NULL */
    enum kl_work_kind kind;
    enum kl_part_of_step part;
    double calls; /* by the CPU; 0 for a graph's node */
    double runs;
    double ns; /* this and the next four are of all its runs */
    /* The kernels of one operator share its figures by their time. */
    double flops;
    double needed_flops;
    double bytes;
    double roof_ns; /* at the GPU's peaks */
    bool is_compute_bound;
    bool is_warned_of;
    enum kl_precision precision;
    const struct kl_operator_call *call; /* that gave it most; or NULL, and then `cost` is empty */
    struct kl_operator_cost cost;
};

struct kl_work_list {
    size_t count;
    struct kl_work *item;
    double ns;
    struct kl_gpu_peaks peaks;
    bool has_shapes;
};

/* Empty unless the kernels were timed. Communication and copies to and from the CPU are left out.
 */
struct kl_work_list kl_work_list_of(const struct kl_rule_input *input);
void kl_work_list_free(struct kl_work_list *list);

#define KL_EACH_WORK(list, name) \
    for (struct kl_work *name = (list)->item; name < (list)->item + (list)->count; name++)

static inline uint32_t kl_stack_of_work(const struct kl_work *work)
{
    return work->group->name.stack;
}

static inline bool kl_multiplies(const struct kl_work *work)
{
    return work->kind <= KL_ATTENTION_WORK;
}

/* The row of the innermost range around the work that has this meaning, or NULL. */
const struct kl_framework_row *kl_work_range_means(const struct kl_rule_input *input,
                                                   const struct kl_work *work,
                                                   enum kl_meaning meaning);

#endif
