/* A model as a PyTorch memory snapshot: the latest state that is known, and the events up to it. */
#ifndef KL_RENDER_EXPORT_TORCH_SNAPSHOT_H
#define KL_RENDER_EXPORT_TORCH_SNAPSHOT_H

#include <stdio.h>

#include "decoder/model/model.h"

/* The model must have kept its event logs. Why there is nothing to write, or NULL. */
const char *kl_why_no_snapshot(const struct kl_model *model);

/* Each device's last `most_events`. Returns how many it wrote in all. */
uint64_t kl_render_snapshot(FILE *out, struct kl_model *model, uint64_t most_events);

#endif
