#include "decoder/model/apply_charts.h"

#include "decoder/model/devices.h"

void kl_draw_state(const struct kl_model *model, struct kl_device_model *device, int64_t ns)
{
    if (!device->cache.series)
        return;
    kl_usage_advance(device->cache.series, ns);
    kl_usage_record(device->cache.series, &device->cache, kl_held_bytes(model, device),
                    device->script.requests);
    device->series_is_stale = false;
}

void kl_draw_before(struct kl_model *model, const struct kl_event *event)
{
    unsigned kind = event->record.kind;
    if (kind >= KL_DRIVER_ALLOC && kind <= KL_ALLOCATOR)
        kl_usage_advance(kl_device_of(model, event->record.device)->cache.series, event->ns);
}

/* Between the driver's call and the allocator's event, a segment would pass for a library's. */
static bool is_settled(const struct kl_model *model, const struct kl_device_model *device,
                       const struct kl_record *record)
{
    if (record->kind == KL_ALLOCATOR)
        return record->op <= KL_TENSOR_FREE_COMPLETED || record->op >= KL_ALLOCATOR_OOM;
    const struct kl_names *names = &model->trace->names;
    return device->series_is_stale &&
           (record->kind <= KL_SYNC ||
            (!model->trace->snapshot && !kl_fact(names, KL_FACT_ALLOCATOR_ROUTE)) ||
            kl_bypasses_cache(names));
}

void kl_draw_after(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (record->device >= KL_MAX_DEVICES && record->kind >= KL_MARK) {
        KL_EACH_DEVICE (model, device)
            kl_charts_apply(&device->charts, event);
        return;
    }
    struct kl_device_model *device = kl_device_of(model, record->device);
    device->series_is_stale |= record->kind >= KL_DRIVER_ALLOC && record->kind <= KL_ALLOCATOR;
    kl_charts_apply(&device->charts, event);
    if (is_settled(model, device, record))
        kl_draw_state(model, device, event->ns);
}
