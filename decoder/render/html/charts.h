/* What the page draws for one device, as members of a JSON object. The model must have been drawn.
 */
#ifndef KL_RENDER_HTML_CHARTS_H
#define KL_RENDER_HTML_CHARTS_H

#include "decoder/model/loaded_trace.h"
#include "decoder/render/html/source_excerpt.h"

/* In memory_chart.c: memory over time, its segment maps and what other settings would reserve. */
void kl_json_memory_chart(yajl_gen json, struct kl_loaded_trace *loaded,
                          const struct kl_device_model *device, uint64_t limit_bytes,
                          struct kl_quoted_files *quoted);

/* In charts.c. */
void kl_json_charts(yajl_gen json, const struct kl_charts *charts);
void kl_json_flames(yajl_gen json, struct kl_loaded_trace *loaded,
                    const struct kl_device_model *device);

#endif
