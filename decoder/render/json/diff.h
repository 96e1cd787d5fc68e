/* A comparison of two runs, as JSON. The field names are a promise: docs/json.md. */
#ifndef KL_RENDER_JSON_DIFF_H
#define KL_RENDER_JSON_DIFF_H

#include <stdio.h>

#include "decoder/findings/report/diff.h"

void kl_render_comparison_json(FILE *out, const struct kl_comparison *comparison);

#endif
