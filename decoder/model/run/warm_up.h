/* Tells steady state from warm-up, in one pass.
 *
 * The run is cut into periods: training steps, or slices of time where there are none. A period in
 * which a kernel runs for the first time is warm-up: something was loading, compiling or tuning. So
 * is everything before the first optimizer step. Models gather each period apart, and keep it or
 * not as they are told. */
#ifndef KL_MODEL_RUN_WARM_UP_H
#define KL_MODEL_RUN_WARM_UP_H

#include <stdbool.h>

#include "decoder/base/histogram.h"

enum kl_period_end {
    KL_PERIOD_GOES_ON,
    KL_PERIOD_KEEP,
    KL_PERIOD_DROP,
    KL_PERIOD_DROP_ALL, /* also drops the periods kept so far */
};

struct kl_steady {
    int64_t period_start_ns;
    bool period_is_whole;
    bool is_held; /* counters are being read, and no period is kept */
    bool is_shed; /* events are skipped for the budget: no period is kept, but step lengths count */
    uint64_t steps; /* all that the trace has */

    int64_t steady_ns;
    int64_t kept_until_ns;
    int64_t shed_ns;             /* time that would have been steady, but for the budget */
    struct kl_histogram lengths; /* of the steady steps */
};

/* A kernel ran for the first time, or the trace begins or resumes here. */
enum kl_period_end kl_steady_interrupt(struct kl_steady *steady, int64_t ns);

enum kl_period_end kl_steady_shed(struct kl_steady *steady, int64_t ns, bool is_shed);
enum kl_period_end kl_steady_step(struct kl_steady *steady, int64_t ns);
enum kl_period_end kl_steady_tick(struct kl_steady *steady, int64_t ns, bool is_launch);
enum kl_period_end kl_steady_finish(struct kl_steady *steady, int64_t ns);

#endif
