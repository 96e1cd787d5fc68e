#include "decoder/render/text/dump.h"

#include <inttypes.h>
#include <math.h>

#include "decoder/base/units.h"
#include "decoder/render/record_names.h"
#include "decoder/render/safe_text.h"

static void begin_file(const struct kl_event_writer *writer, const char *path)
{
    struct kl_arena arena = {0};
    fprintf(writer->out, "# %s\n", kl_terminal_text(&arena, path));
    kl_arena_free(&arena);
}

static void begin(const struct kl_event_writer *writer, const struct kl_event *event)
{
    if (event)
        fprintf(writer->out, "%13.6f %s.%s", (double)event->ns / KL_SECOND,
                kl_kind_name(&event->record), kl_op_name(&event->record));
    else
        fputs("# events are missing here", writer->out);
}

static void end(const struct kl_event_writer *writer)
{
    fputc('\n', writer->out);
}

static void put_text(const struct kl_event_writer *writer, const char *name, const char *text)
{
    struct kl_arena arena = {0};
    if (text)
        fprintf(writer->out, " %s=%s", name, kl_terminal_text(&arena, text));
    kl_arena_free(&arena);
}

static void put_number(const struct kl_event_writer *writer, const char *name, double number)
{
    if (!isnan(number))
        fprintf(writer->out, " %s=%.15g", name, number);
}

static void put_address(const struct kl_event_writer *writer, const char *name, uint64_t address)
{
    fprintf(writer->out, " %s=%#" PRIx64, name, address);
}

static void put_list(const struct kl_event_writer *writer, const char *name, const uint32_t *values,
                     unsigned count)
{
    for (unsigned index = 0; index < count; index++)
        fprintf(writer->out, index ? "%.0s,%u" : " %s=%u", name, values[index]);
}

static void put_flag(const struct kl_event_writer *writer, const char *name)
{
    fprintf(writer->out, " %s", name);
}

static void put_site(const struct kl_event_writer *writer, const struct kl_site *site)
{
    struct kl_arena arena = {0};
    put_text(writer, "at", site->place.file ? kl_where(&arena, &site->place) : NULL);
    put_text(writer, "node", site->backward_node);
    kl_arena_free(&arena);
}

static void put_stack(const struct kl_event_writer *writer, const char *name, uint32_t stack)
{
    const struct kl_name *frame = NULL;
    struct kl_arena arena = {0};
    (void)name;
    for (; (frame = kl_frame(&writer->sites->trace->names, stack)); stack = frame->frame.caller) {
        struct kl_place place = kl_place_of(writer->sites, stack);
        const char *line = place.line ? kl_format(&arena, ":%u", place.line) : "";
        fprintf(writer->out, "\n        %s%s %s",
                kl_terminal_text(&arena, place.file ? place.file : "?"), line,
                kl_terminal_text(&arena, place.function ? place.function : "?"));
    }
    kl_arena_free(&arena);
}

const struct kl_event_format kl_events_as_text = {
    .begin_file = begin_file,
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
