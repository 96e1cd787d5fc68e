/* The time that it would take to run a model's repeated layers a second time in each step. */
#ifndef KL_FINDINGS_REPORT_RECOMPUTATION_TIME_H
#define KL_FINDINGS_REPORT_RECOMPUTATION_TIME_H

#include "decoder/model/model.h"
#include "decoder/replay/changes/layers.h"

/* Per step, and as a share of a step. NAN without steady steps whose kernels were timed. */
struct kl_added_time {
    double ns;
    double share;
};

struct kl_added_time kl_recomputation_time(const struct kl_model *model,
                                           const struct kl_device_model *device,
                                           const struct kl_program *program,
                                           const kl_layers *layers);

#endif
