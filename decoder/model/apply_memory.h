/* The part of the model's pass that keeps the memory models: it hands each event to those that
 * need it. Only model.c calls it. */
#ifndef KL_MODEL_APPLY_MEMORY_H
#define KL_MODEL_APPLY_MEMORY_H

#include "decoder/model/builder.h"

void kl_memory_open(struct kl_builder *builder, struct kl_device_builder *device, unsigned index);
void kl_memory_free(struct kl_device_builder *device);

void kl_memory_allocator(struct kl_builder *builder, struct kl_device_builder *device,
                         const struct kl_event *event);
void kl_memory_mapping(struct kl_builder *builder, const struct kl_record *record);
void kl_memory_driver_call(struct kl_device_builder *device, const struct kl_event *event);
void kl_memory_driver_failure(struct kl_device_builder *device, const struct kl_event *event);
void kl_memory_sample(struct kl_builder *builder, struct kl_device_builder *device,
                      const struct kl_event *event);

/* Events are missing; a keyframe begins; the first event after either has come. */
void kl_memory_lose_state(struct kl_device_builder *device);
void kl_memory_begin_state(struct kl_builder *builder, struct kl_device_builder *device);
void kl_memory_resume(struct kl_builder *builder, struct kl_device_builder *device, int64_t ns);

void kl_memory_close(struct kl_builder *builder, struct kl_device_builder *device);

#endif
