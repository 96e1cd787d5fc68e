#include "decoder/model/run/warm_up.h"

#include "decoder/base/units.h"

#define SLICE_NS (100 * KL_MS)
/* A library that starts up allocates and copies for up to this long before its first kernel. */
#define LOADING_NS (1 * KL_SECOND)

enum {
    /* What follows the last step is tear-down, unless it is this many steps long. */
    LONG_TAIL_STEPS = 4,
};

static enum kl_period_end close_period(struct kl_steady *steady, int64_t ns, bool keep)
{
    keep = keep && !steady->is_held;
    if (keep && ns > steady->period_start_ns)
        *(steady->is_shed ? &steady->shed_ns : &steady->steady_ns) += ns - steady->period_start_ns;
    if (ns > steady->period_start_ns)
        steady->period_start_ns = ns;
    if (!keep || steady->is_shed)
        return KL_PERIOD_DROP;
    steady->kept_until_ns = steady->period_start_ns;
    return KL_PERIOD_KEEP;
}

enum kl_period_end kl_steady_interrupt(struct kl_steady *steady, int64_t ns)
{
    steady->period_is_whole = false;
    return close_period(steady, ns, false);
}

enum kl_period_end kl_steady_shed(struct kl_steady *steady, int64_t ns, bool is_shed)
{
    steady->is_shed = true;
    enum kl_period_end end = close_period(steady, ns, true);
    steady->period_is_whole = false;
    steady->is_shed = is_shed;
    return end;
}

enum kl_period_end kl_steady_step(struct kl_steady *steady, int64_t ns)
{
    bool whole = steady->period_is_whole && !steady->is_held && ns > steady->period_start_ns;
    if (whole)
        kl_histogram_add(&steady->lengths, ns - steady->period_start_ns);
    enum kl_period_end end = close_period(steady, ns, whole);
    steady->period_is_whole = true;
    if (steady->steps++)
        return end;
    steady->steady_ns = steady->shed_ns = 0;
    return KL_PERIOD_DROP_ALL;
}

enum kl_period_end kl_steady_tick(struct kl_steady *steady, int64_t ns, bool is_launch)
{
    if (steady->steps || ns - steady->period_start_ns < (is_launch ? SLICE_NS : LOADING_NS))
        return KL_PERIOD_GOES_ON;
    return close_period(steady, ns, true);
}

enum kl_period_end kl_steady_finish(struct kl_steady *steady, int64_t ns)
{
    double tail_ns = (double)(ns - steady->period_start_ns);
    bool long_tail = steady->lengths.count
                         ? tail_ns > LONG_TAIL_STEPS * kl_quantile(&steady->lengths, 0.5)
                         : tail_ns > SLICE_NS;
    return close_period(steady, ns, !steady->steps || long_tail);
}
