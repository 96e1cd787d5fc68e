/* Events as lines of JSON. The field names are a promise: docs/json.md. */
#ifndef KL_RENDER_JSON_DUMP_H
#define KL_RENDER_JSON_DUMP_H

#include "decoder/render/event_fields.h"

extern const struct kl_event_format kl_events_as_json;

#endif
