/* Events as lines of text, which leave out what is unknown. */
#ifndef KL_RENDER_TEXT_DUMP_H
#define KL_RENDER_TEXT_DUMP_H

#include "decoder/render/event_fields.h"

extern const struct kl_event_format kl_events_as_text;

#endif
