/* A device's scorecard and its kernels' figures, as text and as JSON. */
#ifndef KL_RENDER_TEXT_KERNELS_H
#define KL_RENDER_TEXT_KERNELS_H

#include "decoder/render/json/json.h"
#include "decoder/render/text/report_parts.h"

enum kl_figure_form {
    KL_AS_NUMBER,
    KL_AS_SHARE,
    KL_AS_BYTES,
    KL_AS_BYTE_RATE,
    KL_AS_FLOP_RATE,
};

struct kl_shown_figure {
    const char *name; /* in JSON */
    const char *label;
    enum kl_figure_form form;
    double value;
};

enum {
    KL_SHOWN_FIGURES = 22
};

void kl_list_figures(const struct kl_kernel_stats *stats,
                     struct kl_shown_figure figures[KL_SHOWN_FIGURES]);

/* One paragraph, for the first screen. */
void kl_put_scorecard_briefly(struct kl_writer *writer, const struct kl_device_summary *device);

/* The scorecard, the PM samples and what limits the first `most` kernels. */
void kl_put_kernel_summary(struct kl_writer *writer, const struct kl_device_summary *device);
void kl_put_limiters(struct kl_writer *writer, const struct kl_kernel_list *kernels, size_t most);

/* What `--kernel` asks for. */
void kl_put_chosen_kernels(struct kl_writer *writer);

void kl_json_kernel_summary(yajl_gen json, const struct kl_report *report,
                            const struct kl_device_summary *device);

#endif
