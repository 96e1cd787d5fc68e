/* How the parts of a model's one pass reach its devices. For this folder alone. */
#ifndef KL_MODEL_DEVICES_H
#define KL_MODEL_DEVICES_H

#include "decoder/model/apply_memory.h"

/* Calls with no known device count as the first one's, which is right for nearly every job. */
static inline struct kl_device_model *kl_device_of(struct kl_model *model, unsigned index)
{
    if (index >= KL_MAX_DEVICES)
        index = 0;
    if (__builtin_expect(model->device[index] != NULL, 1))
        return model->device[index];
    struct kl_device_model *device = kl_new(1, sizeof *device);
    kl_memory_open(model, device, index);
    kl_churn_init(&device->churn);
    kl_counters_init(&device->counters);
    kl_timeline_init(&device->timeline, model->trace, index, model->is_traced);
    device->timeline.on_interval = model->options.on_interval;
    device->timeline.context = model->options.context;
    kl_timeline_end_period(&device->timeline, &model->steady, KL_PERIOD_DROP, 0);
    model->device[index] = device;
    return device;
}

#define KL_EACH_DEVICE(model, name)                                     \
    for (struct kl_device_model **slot = (model)->device, *name = NULL; \
         slot < (model)->device + KL_MAX_DEVICES; slot++)               \
        if (((name) = *slot))

/* `step` is the number of the one whose mark ends the period, or 0. */
static inline void kl_end_step(struct kl_model *model, enum kl_period_end end, uint64_t step)
{
    KL_EACH_DEVICE (model, device) {
        kl_churn_end_period(&device->churn, end);
        kl_timeline_end_period(&device->timeline, &model->steady, end, step);
    }
}

static inline void kl_end_period(struct kl_model *model, enum kl_period_end end)
{
    if (end != KL_PERIOD_GOES_ON)
        kl_end_step(model, end, 0);
}

#endif
