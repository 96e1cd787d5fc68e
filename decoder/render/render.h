/* A concluded report, for people and for programs. */
#ifndef KL_RENDER_RENDER_H
#define KL_RENDER_RENDER_H

#include <stdio.h>

#include "decoder/findings/report/report.h"
#include "decoder/render/json/json.h"
#include "decoder/render/runs.h"

enum {
    KL_JSON_SCHEMA = 1
};

struct kl_text_options {
    bool everything;   /* past the first screen */
    const char *paths; /* as they would be typed in the next command; may be empty */
    const kl_runs *runs;
    const char *page; /* the HTML file that was written too, or NULL */
};

void kl_render_text(FILE *out, struct kl_report *report, const struct kl_text_options *options);
void kl_render_json(FILE *out, const struct kl_report *report, const kl_runs *runs);

/* Parts of that. The finding may be NULL. */
void kl_json_finding(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_finding *finding);
void kl_json_process(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_summary *process);
void kl_json_blamed_lines(yajl_gen json, const char *key, const struct kl_evidence_table *table);
void kl_json_checks(yajl_gen json, const struct kl_report *report);
void kl_json_unread(yajl_gen json, const struct kl_unread *unread, size_t count);

extern const char *const kl_severity_names[];
extern const char *const kl_evidence_names[];
extern const char *const kl_status_names[];
extern const char *const kl_ending_names[]; /* NULL for an unknown one */

#endif
