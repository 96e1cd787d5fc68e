/* The figures that a measured kernel is shown with, in text and in JSON. */
#ifndef KL_RENDER_KERNEL_FIGURES_H
#define KL_RENDER_KERNEL_FIGURES_H

#include "decoder/findings/kernels/kernel_stats.h"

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

#endif
