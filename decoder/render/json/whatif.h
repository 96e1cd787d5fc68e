/* Concluded what-if answers, of which there is at least one, as JSON. */
#ifndef KL_RENDER_JSON_WHATIF_H
#define KL_RENDER_JSON_WHATIF_H

#include <stdio.h>

#include "decoder/findings/report/whatif.h"

void kl_render_whatif_json(FILE *out, const struct kl_whatif_answers *answers);

#endif
