#include "decoder/model/steady.h"

#include <math.h>

#include "decoder/base/units.h"

#define SLICE_NS (100 * KL_MS)

enum {
    BUCKETS_PER_DOUBLING = 64,
    /* What follows the last step is tear-down, unless it is this many steps long. */
    LONG_TAIL_STEPS = 4,
};

static enum kl_period_end close_period(struct kl_steady *steady, int64_t ns, bool keep)
{
    if (keep && ns > steady->period_start_ns)
        steady->steady_ns += ns - steady->period_start_ns;
    if (ns > steady->period_start_ns)
        steady->period_start_ns = ns;
    return keep ? KL_PERIOD_KEEP : KL_PERIOD_DROP;
}

enum kl_period_end kl_steady_unsettle(struct kl_steady *steady, int64_t ns)
{
    steady->unsettled_ns = ns;
    steady->period_is_whole = false;
    return close_period(steady, ns, false);
}

enum kl_period_end kl_steady_step(struct kl_steady *steady, int64_t ns)
{
    bool whole = steady->period_is_whole && ns > steady->period_start_ns;
    if (whole) {
        double bucket = log2((double)(ns - steady->period_start_ns)) * BUCKETS_PER_DOUBLING;
        steady->step_histogram[(unsigned)(bucket + 0.5)]++;
        steady->steady_steps++;
        steady->stepped_ns += ns - steady->period_start_ns;
    }
    enum kl_period_end end = close_period(steady, ns, whole);
    steady->period_is_whole = true;
    if (steady->steps++)
        return end;
    steady->steady_ns = 0;
    steady->unsettled_ns = ns;
    return KL_PERIOD_DROP_ALL;
}

enum kl_period_end kl_steady_tick(struct kl_steady *steady, int64_t ns)
{
    if (steady->steps || ns - steady->period_start_ns < SLICE_NS)
        return KL_PERIOD_GOES_ON;
    return close_period(steady, ns, true);
}

enum kl_period_end kl_steady_finish(struct kl_steady *steady, int64_t ns)
{
    double tail_ns = (double)(ns - steady->period_start_ns);
    bool long_tail = steady->steady_steps
                         ? tail_ns > LONG_TAIL_STEPS * kl_step_quantile_ns(steady, 0.5)
                         : tail_ns > SLICE_NS;
    return close_period(steady, ns, !steady->steps || long_tail);
}

double kl_step_quantile_ns(const struct kl_steady *steady, double quantile)
{
    uint64_t seen = 0;
    for (unsigned bucket = 0; bucket < KL_STEP_BUCKETS; bucket++) {
        seen += steady->step_histogram[bucket];
        if (seen && (double)seen >= quantile * (double)steady->steady_steps)
            return exp2((double)bucket / BUCKETS_PER_DOUBLING);
    }
    return 0;
}
