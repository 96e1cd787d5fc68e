/* Passes the CPU's calls and the GPU's records to each device's timeline. For this folder alone. */
#ifndef KL_MODEL_APPLY_CALLS_H
#define KL_MODEL_APPLY_CALLS_H

#include "decoder/model/builder.h"

/* `stack` stands in for the record's own. */
void kl_apply_call(struct kl_builder *builder, struct kl_device_builder *device,
                   const struct kl_event *event, uint32_t stack);

void kl_apply_last_activity(struct kl_builder *builder, const struct kl_event *event,
                            uint32_t stack);
void kl_apply_annotation(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_captured_work(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_timing(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_counter(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_activity(struct kl_builder *builder, const struct kl_event *event);
void kl_switch_timeline(struct kl_builder *builder, int64_t ns, bool is_on);

#endif
