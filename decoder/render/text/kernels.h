/* A GPU's scorecard and its kernels' figures, as text. */
#ifndef KL_RENDER_TEXT_KERNELS_H
#define KL_RENDER_TEXT_KERNELS_H

#include "decoder/render/text/report_parts.h"

/* One paragraph, for the first screen. */
void kl_put_scorecard_briefly(struct kl_writer *writer, const struct kl_device_summary *device);

/* The scorecard, the PM samples and what limits the first `most` kernels. */
void kl_put_kernel_summary(struct kl_writer *writer, const struct kl_device_summary *device);
void kl_put_limiters(struct kl_writer *writer, const struct kl_kernel_list *kernels, size_t most);

/* What `--kernel` asks for. */
void kl_put_chosen_kernels(struct kl_writer *writer);

#endif
