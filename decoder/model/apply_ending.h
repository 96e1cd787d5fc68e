/* Applies an event to what the model knows of how the run ended: pending work, collectives, errors
 * and incidents. */
#ifndef KL_MODEL_APPLY_ENDING_H
#define KL_MODEL_APPLY_ENDING_H

#include "decoder/model/builder.h"

/* Takes every event that happened, whether or not its call succeeded, and every recalled one. */
void kl_apply_ending(struct kl_builder *builder, const struct kl_event *event);

/* Takes a keyframe's incident. */
void kl_apply_incident(struct kl_builder *builder, const struct kl_event *event);

#endif
