#include "decoder/render/json/dump.h"

#include <math.h>

#include "decoder/render/json/json.h"
#include "decoder/render/record_names.h"

static void open_json(struct kl_event_writer *writer)
{
    writer->state = kl_json_open(writer->out, false);
}

static void close_json(struct kl_event_writer *writer)
{
    yajl_gen_free(writer->state);
}

static void begin(const struct kl_event_writer *writer, const struct kl_event *event)
{
    const struct kl_trace *trace = writer->sites->trace;
    yajl_gen json = writer->state;
    kl_json_begin_object(json, NULL);
    kl_json_number(json, "pid", trace->has_header ? (double)trace->identity.pid : NAN);
    kl_json_number(json, "ns", event ? (double)event->ns : NAN);
    kl_json_text(json, "kind", event ? kl_kind_name(&event->record) : "gap");
    kl_json_text(json, "op", event ? kl_op_name(&event->record) : NULL);
}

static void end(const struct kl_event_writer *writer)
{
    yajl_gen_map_close(writer->state);
    yajl_gen_reset(writer->state, NULL);
    fputc('\n', writer->out);
}

static void put_text(const struct kl_event_writer *writer, const char *name, const char *text)
{
    kl_json_text(writer->state, name, text);
}

static void put_number(const struct kl_event_writer *writer, const char *name, double number)
{
    kl_json_number(writer->state, name, number);
}

static void put_address(const struct kl_event_writer *writer, const char *name, uint64_t address)
{
    kl_json_count(writer->state, name, address);
}

static void put_list(const struct kl_event_writer *writer, const char *name, const uint32_t *values,
                     unsigned count)
{
    kl_json_begin_array(writer->state, name);
    for (unsigned index = 0; index < count; index++)
        kl_json_count(writer->state, NULL, values[index]);
    yajl_gen_array_close(writer->state);
}

static void put_flag(const struct kl_event_writer *writer, const char *name)
{
    kl_json_flag(writer->state, name, true);
}

static void put_site(const struct kl_event_writer *writer, const struct kl_site *site)
{
    kl_json_site(writer->state, "site", site);
}

static void put_stack(const struct kl_event_writer *writer, const char *name, uint32_t stack)
{
    const struct kl_name *frame = NULL;
    kl_json_begin_array(writer->state, name);
    for (; (frame = kl_frame(&writer->sites->trace->names, stack)); stack = frame->frame.caller) {
        struct kl_place place = kl_place_of(writer->sites, stack);
        kl_json_place(writer->state, NULL, &place);
    }
    yajl_gen_array_close(writer->state);
}

const struct kl_event_format kl_events_as_json = {
    .is_complete = true,
    .open = open_json,
    .close = close_json,
    .begin = begin,
    .end = end,
    .text = put_text,
    .number = put_number,
    .address = put_address,
    .list = put_list,
    .flag = put_flag,
    .site = put_site,
    .stack = put_stack,
};
