/* A concluded report as one page that needs nothing else. Its script draws what is embedded in it
 * as JSON. The traces that get charts are read a second time. */
#ifndef KL_RENDER_HTML_HTML_H
#define KL_RENDER_HTML_HTML_H

#include <stdio.h>

#include "decoder/render/render.h"

/* Returns the source files that the page has lines of, as a list in words; or NULL. */
const char *kl_render_html(FILE *out, struct kl_report *report,
                           const struct kl_text_options *options);

#endif
