/* What a lookout sees, as one screen and as Prometheus metrics. */
#ifndef KL_RENDER_TEXT_WATCH_H
#define KL_RENDER_TEXT_WATCH_H

#include <stdio.h>

#include "decoder/findings/report/watch.h"

/* In watch.c. `where` says what is being watched. */
void kl_render_screen(FILE *out, struct kl_watcher *watcher, const char *where, unsigned lines);

/* In prometheus.c. Their names and labels are a promise: docs/watch.md. */
void kl_render_metrics(FILE *out, const struct kl_watcher *watcher);

/* The GPU's own steps where a study has them and the header has none; else NAN. */
double kl_current_step_ns(const struct kl_watched *watched);

#endif
