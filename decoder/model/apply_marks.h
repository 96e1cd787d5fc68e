/* Events that do no work but change how later ones are read: settings, steps and captures. */
#ifndef KL_MODEL_APPLY_MARKS_H
#define KL_MODEL_APPLY_MARKS_H

#include "decoder/model/builder.h"

void kl_apply_control(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_mark(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_step_range(struct kl_builder *builder, const struct kl_event *event);
void kl_apply_capture(struct kl_builder *builder, const struct kl_event *event);

/* Saves the memory state at the step or time that the user named. */
void kl_mark_choice(struct kl_builder *builder, int64_t ns);

#endif
