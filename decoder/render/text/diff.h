/* A comparison of two runs, as text. */
#ifndef KL_RENDER_TEXT_DIFF_H
#define KL_RENDER_TEXT_DIFF_H

#include <stdio.h>

#include "decoder/findings/report/diff.h"

/* `after` is the later run as it would be typed after a command. */
void kl_render_comparison_text(FILE *out, const struct kl_comparison *comparison,
                               const char *after);

#endif
