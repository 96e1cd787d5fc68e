/* A concluded report, for people and for programs. */
#ifndef KL_RENDER_RENDER_H
#define KL_RENDER_RENDER_H

#include <stdio.h>

#include "decoder/findings/report.h"
#include "decoder/render/json.h"

enum {
    KL_JSON_SCHEMA = 1
};

struct kl_text_options {
    bool everything;   /* past the first screen */
    const char *paths; /* as they would be typed in the next command; may be empty */
    size_t older_traces;
    const char *folder; /* where those are */
};

void kl_render_text(FILE *out, struct kl_report *report, const struct kl_text_options *options);
void kl_render_json(FILE *out, const struct kl_report *report);
void kl_json_unread(yajl_gen json, const struct kl_unread *unread, size_t count);

extern const char *const kl_severity_names[];
extern const char *const kl_evidence_names[];
extern const char *const kl_status_names[];

#endif
