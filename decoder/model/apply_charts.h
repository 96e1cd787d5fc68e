/* The part of the model's pass that feeds the usage series and the charts. For model.c. */
#ifndef KL_MODEL_APPLY_CHARTS_H
#define KL_MODEL_APPLY_CHARTS_H

#include "decoder/model/builder.h"

/* Around each event that happened. */
void kl_charts_before_event(struct kl_builder *builder, const struct kl_event *event);
void kl_charts_after_event(struct kl_builder *builder, const struct kl_event *event);

/* Adds the current memory state to the usage series. */
void kl_record_usage(struct kl_device_builder *device, int64_t ns);

#endif
