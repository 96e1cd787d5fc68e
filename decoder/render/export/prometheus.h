/* Running jobs, as Prometheus metrics. Their names and labels are a promise: docs/watch.md. */
#ifndef KL_RENDER_EXPORT_PROMETHEUS_H
#define KL_RENDER_EXPORT_PROMETHEUS_H

#include <stdio.h>

#include "decoder/findings/report/watch.h"

void kl_render_metrics(FILE *out, const struct kl_watcher *watcher);

#endif
