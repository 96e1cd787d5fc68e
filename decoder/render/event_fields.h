/* Walks the fields of one event for `kernalin dump`, and hands each to a format's functions. */
#ifndef KL_RENDER_EVENT_FIELDS_H
#define KL_RENDER_EVENT_FIELDS_H

#include <stdio.h>

#include "decoder/model/stacks/sites.h"

struct kl_event_writer {
    const struct kl_event_format *format;
    FILE *out;
    void *state; /* the format's own */
    bool with_stacks;
    struct kl_sites *sites;
};

struct kl_event_format {
    bool is_complete; /* it also has the fields that are zero or repeat another */
    void (*open)(struct kl_event_writer *writer); /* these three may be NULL */
    void (*close)(struct kl_event_writer *writer);
    void (*begin_file)(const struct kl_event_writer *writer, const char *path);
    void (*begin)(const struct kl_event_writer *writer,
                  const struct kl_event *event); /* NULL for a gap */
    void (*end)(const struct kl_event_writer *writer);

    /* NULL and NAN are unknown. */
    void (*text)(const struct kl_event_writer *writer, const char *name, const char *text);
    void (*number)(const struct kl_event_writer *writer, const char *name, double number);
    void (*address)(const struct kl_event_writer *writer, const char *name, uint64_t address);
    void (*list)(const struct kl_event_writer *writer, const char *name, const uint32_t *values,
                 unsigned count);
    void (*flag)(const struct kl_event_writer *writer, const char *name); /* that is set */
    void (*site)(const struct kl_event_writer *writer, const struct kl_site *site);
    void (*stack)(const struct kl_event_writer *writer, const char *name, uint32_t stack);
};

void kl_render_event(const struct kl_event_writer *writer, const struct kl_event *event);

#endif
