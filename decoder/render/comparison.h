/* A comparison of two runs, for people and for programs. */
#ifndef KL_RENDER_COMPARISON_H
#define KL_RENDER_COMPARISON_H

#include <stdio.h>

#include "decoder/findings/comparison.h"

/* `after` is the later run as it would be typed after a command. */
void kl_render_comparison_text(FILE *out, const struct kl_comparison *comparison,
                               const char *after);
void kl_render_comparison_json(FILE *out, const struct kl_comparison *comparison);

#endif
