/* A kernel waits on latency with too few warps to hide it, or has too few blocks to reach every
 * multiprocessor. A kernel that keeps some unit busy has all the warps that it needs. */
#include "decoder/findings/kernels/kernel_rule.h"

#define MOST_OCCUPANCY 0.3
#define ENOUGH_OCCUPANCY 0.6
#define MOST_GRID_SHARE 0.5
#define MOST_STATIC_GRID_SHARE 0.25
/* A short kernel with a small grid has little work, and more blocks would not shorten it. */
#define LEAST_LONG_NS (100.0 * KL_US)
#define LEAST_STATIC_LONG_NS (500.0 * KL_US)
/* Tensor-core kernels choose few, large warps. */
#define MOST_TENSOR_SHARE 0.05

static const char *cure_for(const char *limiter)
{
    if (strcmp(limiter, "registers") == 0)
        return "keep fewer values live in a thread, so that more blocks fit without spilling";
    if (strcmp(limiter, "shared-memory") == 0)
        return "use less shared memory a block, or more threads for the same amount";
    return "launch blocks of 128 threads or more";
}

static void add_metrics(const struct kl_shape *shape, const char *cause, struct kl_metrics *metrics)
{
    kl_add_text(metrics, "cause", cause);
    kl_add_number(metrics, "achieved_occupancy", shape->counter[KL_OCCUPANCY]);
    kl_add_number(metrics, "theoretical_occupancy", shape->occupancy.share);
    kl_add_number(metrics, "blocks", shape->blocks);
    kl_add_number(metrics, "waves", shape->waves);
}

static void diagnose_grid(const struct kl_inquiry *inquiry, const struct kl_shape *shape,
                          struct kl_diagnosis *diagnosis)
{
    diagnosis->heading = "Low occupancy";
    diagnosis->symptom = kl_format(
        inquiry->arena, "has %s block%s for %s multiprocessors", kl_number(shape->blocks).text,
        kl_plural((uint64_t)shape->blocks), kl_number(inquiry->shapes->multiprocessors).text);
    if (shape->waves < 1)
        diagnosis->symptom = kl_format(inquiry->arena, "%s, which is %s of what they hold at once",
                                       diagnosis->symptom, kl_percent(shape->waves).text);
    diagnosis->advice = kl_advice_for(
        shape, "split the work over more blocks, or run several of these at once",
        "give the call more independent work, such as a larger batch, or run several at once");
    add_metrics(shape, "grid", &diagnosis->metrics);
}

static void diagnose_limit(const struct kl_inquiry *inquiry, const struct kl_shape *shape,
                           double occupancy, struct kl_diagnosis *diagnosis)
{
    const char *limiter = shape->occupancy.limiter;
    diagnosis->heading = "Low occupancy";
    diagnosis->symptom = kl_format(
        inquiry->arena, "%s %s of a multiprocessor's warps, held down by its %s",
        diagnosis->is_static ? "can have at most" : "waits on latency with",
        kl_percent(occupancy).text,
        strcmp(limiter, "registers") == 0 ? limiter
                                          : (*limiter == 's' ? "shared memory" : "block size"));
    diagnosis->advice = kl_advice_for(shape, cure_for(limiter),
                                      "try another shape or type, for which the library has "
                                      "another kernel");
    add_metrics(shape, limiter, &diagnosis->metrics);
}

/* Beside other streams' kernels, a small grid leaves nothing idle. */
static bool has_small_grid(const struct kl_inquiry *inquiry, const struct kl_shape *shape,
                           double share)
{
    return shape->blocks >= 1 && shape->blocks <= share * inquiry->shapes->multiprocessors &&
           !inquiry->shapes->overlap;
}

static enum kl_verdict judge(const struct kl_inquiry *inquiry, const struct kl_shape *shape,
                             struct kl_diagnosis *diagnosis)
{
    double occupancy = shape->counter[KL_OCCUPANCY];
    double least_left = shape->roof_share / KL_NEAR_ROOF_SHARE;
    if (shape->limiter != KL_BY_LATENCY)
        return KL_SOUND;
    if (has_small_grid(inquiry, shape, MOST_GRID_SHARE) && shape->ns >= LEAST_LONG_NS) {
        diagnosis->gain = 1 - fmax(shape->blocks / inquiry->shapes->multiprocessors, least_left);
        diagnose_grid(inquiry, shape, diagnosis);
        return KL_AILING;
    }
    if (!(occupancy <= MOST_OCCUPANCY) || shape->counter[KL_TENSOR_SHARE] > MOST_TENSOR_SHARE ||
        inquiry->shapes->overlap)
        return KL_SOUND;
    diagnosis->gain = 1 - fmax(occupancy / ENOUGH_OCCUPANCY, least_left);
    diagnosis->is_minor = shape->is_vendors;
    if (shape->occupancy.share < ENOUGH_OCCUPANCY && shape->waves >= 1)
        diagnose_limit(inquiry, shape, occupancy, diagnosis);
    else if (shape->waves < MOST_GRID_SHARE && shape->ns >= LEAST_LONG_NS)
        diagnose_grid(inquiry, shape, diagnosis);
    return diagnosis->heading ? KL_AILING : KL_SOUND;
}

/* A few blocks may still draw a good part of the DRAM's speed, so only half the idle
 * multiprocessors are counted on. */
static bool suspect(const struct kl_inquiry *inquiry, const struct kl_shape *shape,
                    struct kl_diagnosis *diagnosis)
{
    if (has_small_grid(inquiry, shape, MOST_STATIC_GRID_SHARE) &&
        shape->ns >= LEAST_STATIC_LONG_NS) {
        diagnosis->gain = 1 - 2 * shape->blocks / inquiry->shapes->multiprocessors;
        /* Estimates cannot show what ran beside it, and a lone warp may be waiting on purpose. */
        diagnosis->is_minor =
            !inquiry->shapes->has_one_stream || shape->blocks * shape->threads <= KL_WARP_THREADS;
        diagnose_grid(inquiry, shape, diagnosis);
    } else if (shape->occupancy.share <= MOST_OCCUPANCY && !shape->is_vendors) {
        diagnosis->is_fact = diagnosis->is_minor = true;
        diagnose_limit(inquiry, shape, shape->occupancy.share, diagnosis);
        diagnosis->advice = kl_format(inquiry->arena, "if counters show it to wait on latency, %s",
                                      diagnosis->advice);
    } else if (shape->waves < 1 && !shape->is_vendors && shape->ns >= LEAST_LONG_NS) {
        diagnosis->is_fact = diagnosis->is_minor = true;
        diagnose_grid(inquiry, shape, diagnosis);
    }
    return diagnosis->heading != NULL;
}

struct kl_check kl_check_low_occupancy(const struct kl_inquiry *inquiry)
{
    return kl_check_kernels(
        inquiry, &(struct kl_kernel_rule){.judge = judge, .suspect = suspect, .yields = true});
}
