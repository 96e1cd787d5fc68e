#include "decoder/render/text/dump.h"

#include <inttypes.h>
#include <math.h>

#include "decoder/base/units.h"
#include "decoder/render/record_names.h"
#include "decoder/render/safe_text.h"

/* Each put writes one field in whichever form is wanted. Text leaves out what is unknown. */

static void put_text(const struct kl_event_writer *writer, const char *name, const char *text)
{
    struct kl_arena arena = {0};
    if (writer->json)
        kl_json_text(writer->json, name, text);
    else if (text)
        fprintf(writer->out, " %s=%s", name, kl_terminal_text(&arena, text));
    kl_arena_free(&arena);
}

static void put_number(const struct kl_event_writer *writer, const char *name, double number)
{
    if (writer->json)
        kl_json_number(writer->json, name, number);
    else if (!isnan(number))
        fprintf(writer->out, " %s=%.15g", name, number);
}

static void put_address(const struct kl_event_writer *writer, const char *name, uint64_t address)
{
    if (writer->json)
        kl_json_count(writer->json, name, address);
    else
        fprintf(writer->out, " %s=%#" PRIx64, name, address);
}

static void put_list(const struct kl_event_writer *writer, const char *name, const uint32_t *values,
                     unsigned count)
{
    if (!writer->json) {
        for (unsigned index = 0; index < count; index++)
            fprintf(writer->out, index ? "%.0s,%u" : " %s=%u", name, values[index]);
        return;
    }
    kl_json_begin_array(writer->json, name);
    for (unsigned index = 0; index < count; index++)
        kl_json_count(writer->json, NULL, values[index]);
    yajl_gen_array_close(writer->json);
}

static void put_flag(const struct kl_event_writer *writer, const char *name, bool flag)
{
    if (flag && writer->json)
        kl_json_flag(writer->json, name, true);
    else if (flag)
        fprintf(writer->out, " %s", name);
}

static double attribute(const struct kl_name *kernel, int32_t value)
{
    return kernel && value >= 0 ? (double)value : NAN;
}

static void put_kernel(const struct kl_event_writer *writer, uint64_t field)
{
    const struct kl_name *name =
        kl_name(&writer->sites->trace->names, (uint32_t)field, KL_NAME_KERNEL);
    struct kl_kernel kernel = name ? name->kernel : (struct kl_kernel){0};
    put_text(writer, "kernel", kl_kernel_name(writer->sites, (uint32_t)field, false));
    if (writer->with_stacks && writer->json)
        put_text(writer, "signature", kl_kernel_name(writer->sites, (uint32_t)field, true));
    put_number(writer, "registers", attribute(name, kernel.registers));
    put_number(writer, "static_shared_bytes", attribute(name, kernel.static_shared_bytes));
    put_number(writer, "dynamic_shared_bytes", (double)(field >> 32));
    put_number(writer, "local_bytes", attribute(name, kernel.local_bytes));
}

static void put_stack(const struct kl_event_writer *writer, const char *name, uint32_t stack)
{
    const struct kl_name *frame = NULL;
    struct kl_arena arena = {0};
    if (writer->json)
        kl_json_begin_array(writer->json, name);
    for (; (frame = kl_frame(&writer->sites->trace->names, stack)); stack = frame->frame.caller) {
        struct kl_place place = kl_place_of(writer->sites, stack);
        if (writer->json) {
            kl_json_place(writer->json, NULL, &place);
            continue;
        }
        const char *line = place.line ? kl_format(&arena, ":%u", place.line) : "";
        fprintf(writer->out, "\n        %s%s %s",
                kl_terminal_text(&arena, place.file ? place.file : "?"), line,
                kl_terminal_text(&arena, place.function ? place.function : "?"));
    }
    if (writer->json)
        yajl_gen_array_close(writer->json);
    kl_arena_free(&arena);
}

static void put_field(const struct kl_event_writer *writer, struct kl_field_name field,
                      uint64_t value)
{
    double real = 0;
    memcpy(&real, &value, sizeof real);
    if (field.form == KL_FORM_POOL && value == KL_UNNAMED_POOL)
        put_text(writer, field.name, "private");
    else if (value == KL_UNKNOWN || (field.form == KL_FORM_NONZERO && !value))
        put_number(writer, field.name, NAN);
    else if (field.form == KL_FORM_ADDRESS)
        put_address(writer, field.name, value);
    else if (field.form == KL_FORM_SHARE)
        put_number(writer, field.name, (double)value / KL_WHOLE_SHARE);
    else if (field.form == KL_FORM_STRING)
        put_text(writer, field.name, kl_string(&writer->sites->trace->names, value));
    else if (field.form == KL_FORM_DIRECTION)
        put_text(writer, field.name,
                 kl_op_name(&(struct kl_record){.kind = KL_COPY, .op = (uint8_t)value}));
    else if (field.form == KL_FORM_KERNEL)
        put_kernel(writer, value);
    else if (field.form == KL_FORM_DIMENSIONS)
        put_list(writer, field.name,
                 (uint32_t[]){kl_dim(value, 0), kl_dim(value, 1), kl_dim(value, 2)}, 3);
    else if (field.form == KL_FORM_POOL)
        put_list(writer, field.name, (uint32_t[]){(uint32_t)(value >> 32), (uint32_t)value}, 2);
    else
        put_number(writer, field.name, field.form == KL_FORM_DOUBLE ? real : (double)value);
}

static void put_site(const struct kl_event_writer *writer, uint32_t stack)
{
    struct kl_site site = kl_site_of(writer->sites, stack);
    struct kl_arena arena = {0};
    if (writer->json) {
        kl_json_site(writer->json, "site", &site);
    } else {
        put_text(writer, "at", site.place.file ? kl_where(&arena, &site.place) : NULL);
        put_text(writer, "node", site.backward_node);
    }
    kl_arena_free(&arena);
}

static void put_record(const struct kl_event_writer *writer, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    unsigned stack_field = 0;
    put_number(writer, "thread", event->thread);
    put_number(writer, "device", record->device == KL_NO_DEVICE ? NAN : (double)record->device);
    if (writer->json || record->result)
        put_number(writer, "result", record->result);
    if (writer->json || event->duration_ns)
        put_number(writer, "duration_ns", (double)event->duration_ns);
    put_flag(writer, "restated", event->signal == KL_RESTATED);
    put_flag(writer, "captured", record->flags & KL_CAPTURED);
    put_flag(writer, "async", record->flags & KL_ASYNC);
    put_flag(writer, "unfinished", record->flags & KL_UNFINISHED);
    put_flag(writer, "opens_step", record->flags & KL_OPENS_STEP);
    put_flag(writer, "collected", record->flags & KL_COLLECTED);
    put_flag(writer, "queued", record->flags & KL_QUEUED);
    put_flag(writer, "pageable", record->flags & KL_PAGEABLE);
    if (record->sequence && (kl_kind_is_work(record->kind) || record->kind == KL_ACTIVITY))
        put_number(writer, "correlation", record->sequence);
    if (record->kind == KL_COUNTER)
        put_number(writer, "launch", record->sequence);
    for (unsigned index = 0; index < record->field_count; index++) {
        struct kl_field_name field = kl_field_name(record, index);
        if (field.name && field.form == KL_FORM_STACK)
            stack_field = index;
        else if (field.name)
            put_field(writer, field, record->field[index]);
    }
    put_site(writer, record->stack);
    if (!writer->with_stacks)
        return;
    put_stack(writer, "stack", record->stack);
    if (stack_field && (writer->json || record->field[stack_field] != record->stack))
        put_stack(writer, kl_field_name(record, stack_field).name,
                  (uint32_t)record->field[stack_field]);
}

void kl_render_event(const struct kl_event_writer *writer, const struct kl_event *event)
{
    bool is_gap = event->signal == KL_GAP || event->signal == KL_STATE_ENDS_PARTIAL;
    bool is_record = event->signal == KL_HAPPENED || event->signal == KL_RESTATED;
    if (!is_gap && !is_record)
        return;
    const struct kl_trace *trace = writer->sites->trace;
    if (writer->json) {
        kl_json_begin_object(writer->json, NULL);
        put_number(writer, "pid", trace->has_header ? (double)trace->identity.pid : NAN);
        put_number(writer, "ns", is_gap ? NAN : (double)event->ns);
        put_text(writer, "kind", is_gap ? "gap" : kl_kind_name(&event->record));
        put_text(writer, "op", is_gap ? NULL : kl_op_name(&event->record));
    } else if (is_gap) {
        fputs("# events are missing here", writer->out);
    } else {
        fprintf(writer->out, "%13.6f %s.%s", (double)event->ns / KL_SECOND,
                kl_kind_name(&event->record), kl_op_name(&event->record));
    }
    if (is_record)
        put_record(writer, event);
    if (writer->json) {
        yajl_gen_map_close(writer->json);
        yajl_gen_reset(writer->json, NULL);
    }
    fputc('\n', writer->out);
}
