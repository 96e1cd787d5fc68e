/* Events one by one, as lines of text or of JSON. */
#ifndef KL_RENDER_TEXT_DUMP_H
#define KL_RENDER_TEXT_DUMP_H

#include "decoder/render/json/json.h"

struct kl_event_writer {
    FILE *out;
    yajl_gen json; /* NULL for text */
    bool with_stacks;
    struct kl_sites *sites;
};

void kl_render_event(const struct kl_event_writer *writer, const struct kl_event *event);

#endif
