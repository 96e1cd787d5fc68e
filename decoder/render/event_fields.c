#include "decoder/render/event_fields.h"

#include <math.h>

#include "decoder/model/memory/module_paths.h"
#include "decoder/render/record_names.h"

static void put_flag(const struct kl_event_writer *writer, const char *name, bool is_set)
{
    if (is_set)
        writer->format->flag(writer, name);
}

static double attribute(const struct kl_name *kernel, int32_t value)
{
    return kernel && value >= 0 ? (double)value : NAN;
}

static void put_kernel(const struct kl_event_writer *writer, uint64_t field)
{
    const struct kl_event_format *format = writer->format;
    const struct kl_name *name =
        kl_name(&writer->sites->trace->names, (uint32_t)field, KL_NAME_KERNEL);
    struct kl_kernel kernel = name ? name->kernel : (struct kl_kernel){0};
    format->text(writer, "kernel", kl_kernel_name(writer->sites, (uint32_t)field, false));
    if (writer->with_stacks && format->is_complete)
        format->text(writer, "signature", kl_kernel_name(writer->sites, (uint32_t)field, true));
    format->number(writer, "registers", attribute(name, kernel.registers));
    format->number(writer, "static_shared_bytes", attribute(name, kernel.static_shared_bytes));
    format->number(writer, "dynamic_shared_bytes", (double)(field >> 32));
    format->number(writer, "local_bytes", attribute(name, kernel.local_bytes));
}

static void put_operator_call(const struct kl_event_writer *writer, uint64_t id)
{
    const struct kl_names *names = &writer->sites->trace->names;
    const struct kl_name *name = kl_name(names, id, KL_NAME_OPERATOR_CALL);
    struct kl_arena arena = {0};
    writer->format->text(writer, "name", name ? kl_string(names, name->operator_call->name) : NULL);
    writer->format->text(writer, "inputs",
                         name ? kl_operands_text(&arena, name->operator_call) : NULL);
    kl_arena_free(&arena);
}

static void put_source_line(const struct kl_event_writer *writer, uint64_t value)
{
    struct kl_place place = kl_place_of(writer->sites, (uint32_t)value);
    writer->format->text(writer, "source_line", kl_where(writer->sites->arena, &place));
    writer->format->number(writer, "share", (double)(value >> 32) / KL_WHOLE_SHARE);
}

static void put_field(const struct kl_event_writer *writer, struct kl_field_name field,
                      uint64_t value)
{
    const struct kl_event_format *format = writer->format;
    double real = 0;
    memcpy(&real, &value, sizeof real);
    if (field.form == KL_FORM_POOL && value == KL_UNNAMED_POOL)
        format->text(writer, field.name, "private");
    else if (value == KL_UNKNOWN || (field.form == KL_FORM_NONZERO && !value))
        format->number(writer, field.name, NAN);
    else if (field.form == KL_FORM_ADDRESS)
        format->address(writer, field.name, value);
    else if (field.form == KL_FORM_SHARE)
        format->number(writer, field.name, (double)value / KL_WHOLE_SHARE);
    else if (field.form == KL_FORM_STRING)
        format->text(writer, field.name, kl_string(&writer->sites->trace->names, value));
    else if (field.form == KL_FORM_MODULE)
        format->text(writer, field.name,
                     kl_path_name(writer->sites, kl_path_of_module(&writer->sites->trace->names,
                                                                   (uint32_t)value)));
    else if (field.form == KL_FORM_DIRECTION)
        format->text(writer, field.name,
                     kl_op_name(&(struct kl_record){.kind = KL_COPY, .op = (uint8_t)value}));
    else if (field.form == KL_FORM_KERNEL)
        put_kernel(writer, value);
    else if (field.form == KL_FORM_OPERATOR_CALL)
        put_operator_call(writer, value);
    else if (field.form == KL_FORM_SOURCE_LINE)
        put_source_line(writer, value);
    else if (field.form == KL_FORM_DIMENSIONS)
        format->list(writer, field.name,
                     (uint32_t[]){kl_dim(value, 0), kl_dim(value, 1), kl_dim(value, 2)}, 3);
    else if (field.form == KL_FORM_POOL)
        format->list(writer, field.name, (uint32_t[]){(uint32_t)(value >> 32), (uint32_t)value}, 2);
    else
        format->number(writer, field.name, field.form == KL_FORM_DOUBLE ? real : (double)value);
}

static void put_record(const struct kl_event_writer *writer, const struct kl_event *event)
{
    const struct kl_event_format *format = writer->format;
    const struct kl_record *record = &event->record;
    unsigned stack_field = 0;
    format->number(writer, "thread", event->thread);
    format->number(writer, "device", record->device == KL_NO_DEVICE ? NAN : (double)record->device);
    if (format->is_complete || record->result)
        format->number(writer, "result", record->result);
    if (format->is_complete || event->duration_ns)
        format->number(writer, "duration_ns", (double)event->duration_ns);
    put_flag(writer, "restated", event->signal != KL_HAPPENED);
    put_flag(writer, "captured", record->flags & KL_CAPTURED);
    put_flag(writer, "async", record->flags & KL_ASYNC);
    put_flag(writer, "unfinished", record->flags & KL_UNFINISHED);
    put_flag(writer, "opens_step", record->flags & KL_OPENS_STEP);
    put_flag(writer, "collected", record->flags & KL_COLLECTED);
    put_flag(writer, "queued", record->flags & KL_QUEUED);
    put_flag(writer, "pageable", record->flags & KL_PAGEABLE);
    if (record->sequence && (kl_kind_is_work(record->kind) || record->kind == KL_ACTIVITY))
        format->number(writer, "correlation", record->sequence);
    if (record->kind == KL_COUNTER)
        format->number(writer, "launch", record->sequence);
    for (unsigned index = 0; index < record->field_count; index++) {
        struct kl_field_name field = kl_field_name(record, index);
        if (field.name && field.form == KL_FORM_STACK)
            stack_field = index;
        else if (field.name)
            put_field(writer, field, record->field[index]);
    }
    struct kl_site site = kl_site_of(writer->sites, record->stack);
    format->site(writer, &site);
    if (!writer->with_stacks)
        return;
    format->stack(writer, "stack", record->stack);
    if (stack_field && (format->is_complete || record->field[stack_field] != record->stack))
        format->stack(writer, kl_field_name(record, stack_field).name,
                      (uint32_t)record->field[stack_field]);
}

void kl_render_event(const struct kl_event_writer *writer, const struct kl_event *event)
{
    bool is_gap = event->signal == KL_GAP || event->signal == KL_STATE_ENDS_PARTIAL;
    bool is_record = event->signal == KL_HAPPENED || event->signal == KL_RESTATED ||
                     event->signal == KL_RECALLED;
    if (!is_gap && !is_record)
        return;
    writer->format->begin(writer, is_record ? event : NULL);
    if (is_record)
        put_record(writer, event);
    writer->format->end(writer);
}
