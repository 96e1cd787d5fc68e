#include "decoder/model/apply_charts.h"

void kl_record_usage(struct kl_device_builder *device, int64_t ns)
{
    if (!device->memory.cache.series)
        return;
    kl_usage_advance(device->memory.cache.series, ns);
    kl_usage_record(device->memory.cache.series, &device->memory.cache,
                    kl_awake_bytes(&device->memory), device->memory.script.requests);
    device->series_is_stale = false;
}

void kl_charts_before_event(struct kl_builder *builder, const struct kl_event *event)
{
    unsigned kind = event->record.kind;
    if (kind >= KL_DRIVER_ALLOC && kind <= KL_ALLOCATOR)
        kl_usage_advance(kl_device_of(builder, event->record.device)->memory.cache.series,
                         event->ns);
}

/* Between the driver's call and the allocator's event, a new segment would look like a library's
 * memory. */
static bool is_consistent(const struct kl_builder *builder, const struct kl_device_builder *device,
                          const struct kl_record *record)
{
    if (record->kind == KL_ALLOCATOR)
        return record->op <= KL_TENSOR_FREE_COMPLETED || record->op >= KL_ALLOCATOR_OOM;
    const struct kl_names *names = &builder->trace->names;
    return device->series_is_stale &&
           (record->kind <= KL_SYNC || !kl_has(builder->trace, KL_ALLOCATOR_EVENTS) ||
            !kl_ran_pytorch(builder->trace) || kl_bypasses_cache(names));
}

void kl_charts_after_event(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (kl_follow_steps(&builder->drawn_step, &builder->run, event)) {
        KL_EACH_DEVICE (builder, device)
            kl_charts_add_step(&device->charts, &builder->drawn_step);
    }
    if (record->device >= KL_MAX_DEVICES && record->kind >= KL_MARK) {
        KL_EACH_DEVICE (builder, device)
            kl_charts_apply(&device->charts, event);
        return;
    }
    struct kl_device_builder *device = kl_device_of(builder, record->device);
    device->series_is_stale |= record->kind >= KL_DRIVER_ALLOC && record->kind <= KL_ALLOCATOR;
    kl_charts_apply(&device->charts, event);
    if (is_consistent(builder, device, record))
        kl_record_usage(device, event->ns);
}
