/* A GPU's time breakdown, as text. */
#ifndef KL_RENDER_TEXT_TIME_H
#define KL_RENDER_TEXT_TIME_H

#include "decoder/render/text/report_parts.h"

/* One line on the slowest step, if any stands out. */
void kl_put_slowest_step(struct kl_writer *writer, const struct kl_time_summary *summary);

/* The first `most` kernels, on the first screen. */
void kl_put_top_kernels(struct kl_writer *writer, const struct kl_time_summary *summary,
                        size_t most);

void kl_put_time_summary(struct kl_writer *writer, const struct kl_time_summary *summary);

#endif
