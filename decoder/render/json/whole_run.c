/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/report.h"

static void put_incident(yajl_gen json, const struct kl_incident_summary *incident)
{
    static const char *const kinds[] = {"oom", "oom", "error", "gpu_fault", "pause", "long_call"};
    bool is_oom = incident->op <= KL_INCIDENT_DRIVER_OOM;
    bool is_xid = incident->op == KL_INCIDENT_GPU_FAULT && incident->detail == KL_FAULT_XID;
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "kind", kinds[incident->op]);
    kl_json_count(json, "device", incident->device);
    kl_json_number(json, "at_ns", (double)incident->at_ns);
    kl_json_number(json, "ns", incident->op >= KL_INCIDENT_PAUSE ? (double)incident->ns : NAN);
    kl_json_count(json, "step", incident->step);
    kl_json_count(json, "count", incident->count);
    kl_json_number(json, "request_bytes", is_oom ? (double)incident->bytes : NAN);
    kl_json_number(json, "error",
                   incident->op == KL_INCIDENT_ERROR ? (double)incident->result : NAN);
    kl_json_number(json, "xid", is_xid ? (double)incident->bytes : NAN);
    kl_json_site(json, "site", &incident->site);
    kl_json_site(json, "previous_site", &incident->before);
    yajl_gen_map_close(json);
}

void kl_json_whole_run(yajl_gen json, const struct kl_whole_run_summary *whole)
{
    kl_json_begin_object(json, "whole_run");
    kl_json_number(json, "device", whole->is_known ? (double)whole->device : NAN);
    kl_json_number(json, "peak_requested_bytes", whole->peak_requested_bytes);
    kl_json_number(json, "peak_reserved_bytes", whole->peak_reserved_bytes);
    kl_json_number(json, "ooms", whole->ooms);
    if (isnan(whole->earlier_peak_ns)) {
        kl_json_null(json, "earlier_peak");
    } else {
        kl_json_begin_object(json, "earlier_peak");
        kl_json_number(json, "at_ns", whole->earlier_peak_ns);
        kl_json_count(json, "step", whole->earlier_peak_step);
        kl_json_blamed_lines(json, "owners", &whole->earlier_peak_owners);
        yajl_gen_map_close(json);
    }
    kl_json_begin_array(json, "incidents");
    for (unsigned group = 0; group < KL_INCIDENT_GROUPS; group++) {
        for (size_t index = 0; index < whole->incidents[group].count; index++)
            put_incident(json, &whole->incidents[group].item[index]);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}
