/* The few lines of source around a place, where the file is at hand. */
#ifndef KL_RENDER_HTML_SOURCE_EXCERPT_H
#define KL_RENDER_HTML_SOURCE_EXCERPT_H

#include "decoder/render/json/json.h"

/* The files that a page has lines of. */
struct kl_quoted_files {
    struct kl_arena *arena;
    KL_LIST(const char *) paths;
};

/* Null if it cannot be had. `origin_ns` is when the job began, to tell a file that has changed. */
void kl_json_excerpt(yajl_gen json, const char *key, const struct kl_place *place,
                     int64_t origin_ns, struct kl_quoted_files *quoted);

#endif
