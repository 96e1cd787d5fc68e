/* Concluded what-if answers, of which there is at least one, as text. */
#ifndef KL_RENDER_TEXT_WHATIF_H
#define KL_RENDER_TEXT_WHATIF_H

#include <stdio.h>

#include "decoder/findings/report/whatif.h"

void kl_render_whatif_text(FILE *out, struct kl_whatif_answers *answers, bool everything);

#endif
