/* A concluded report, for a terminal. */
#ifndef KL_RENDER_TEXT_REPORT_H
#define KL_RENDER_TEXT_REPORT_H

#include <stdio.h>

#include "decoder/render/render.h"

void kl_render_text(FILE *out, struct kl_report *report, const struct kl_text_options *options);

#endif
