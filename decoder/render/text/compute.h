/* A GPU's computing in a text report. */
#ifndef KL_RENDER_TEXT_COMPUTE_H
#define KL_RENDER_TEXT_COMPUTE_H

#include "decoder/render/text/report_parts.h"

/* One line, unless there is nothing to tell. The summary may be NULL. */
void kl_put_computing_briefly(struct kl_writer *writer, const struct kl_compute_summary *summary);
void kl_put_compute_summary(struct kl_writer *writer, const struct kl_compute_summary *summary);

#endif
