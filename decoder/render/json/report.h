/* A concluded report as JSON, and the parts of it that other views embed. */
#ifndef KL_RENDER_JSON_REPORT_H
#define KL_RENDER_JSON_REPORT_H

#include "decoder/render/json/json.h"
#include "decoder/render/render.h"

enum {
    KL_JSON_SCHEMA = 1
};

void kl_render_json(FILE *out, const struct kl_report *report, const kl_runs *runs);

/* The finding may be NULL. */
void kl_json_finding(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_finding *finding);
void kl_json_tensors(yajl_gen json, const struct kl_tensor_summary *tensors);
void kl_json_process(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_summary *process);
void kl_json_blamed_lines(yajl_gen json, const char *key, const struct kl_evidence_table *table);
void kl_json_phases(yajl_gen json, const struct kl_phase_summary *phases);
void kl_json_whole_run(yajl_gen json, const struct kl_whole_run_summary *whole);
void kl_json_checks(yajl_gen json, const struct kl_report *report);
void kl_json_unread(yajl_gen json, const struct kl_unread *unread, size_t count);

/* The summary may be NULL. */
void kl_json_compute_summary(yajl_gen json, const struct kl_compute_summary *summary);
void kl_json_silenced(yajl_gen json, const struct kl_report *report);
void kl_json_time_summary(yajl_gen json, const struct kl_time_summary *summary);
void kl_json_kernel_summary(yajl_gen json, const struct kl_report *report,
                            const struct kl_device_summary *device);

#endif
