/* What the views of a report share, whatever their format. */
#ifndef KL_RENDER_RENDER_H
#define KL_RENDER_RENDER_H

#include "decoder/findings/report/report.h"
#include "decoder/render/runs.h"

struct kl_text_options {
    bool everything;   /* past the first screen */
    const char *paths; /* as they would be typed in the next command; may be empty */
    const kl_runs *runs;
    const char *page; /* the HTML file that was written too, or NULL */
};

/* These names are a promise: docs/json.md. */
extern const char *const kl_severity_names[];
extern const char *const kl_evidence_names[];
extern const char *const kl_status_names[];
extern const char *const kl_ending_names[]; /* NULL for an unknown one */
extern const char *const kl_category_names[KL_TIME_CATEGORIES];

#endif
