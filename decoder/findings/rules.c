#include "decoder/findings/rule.h"

const struct kl_rule kl_rules[KL_RULE_COUNT] = {
    {"gc-cycles", kl_check_gc_cycles},
    {"leak", kl_check_leak},
    {"oom", kl_check_oom},
    {"pending-frees", kl_check_pending_frees},
    {"stream-cache", kl_check_stream_cache},
    {"graph-pools", kl_check_graph_pools},
    {"fragmentation", kl_check_fragmentation},
    {"launch-overhead", kl_check_launch_overhead},
    {"allocation-churn", kl_check_allocation_churn},
};

struct kl_finding *kl_add_finding(const struct kl_inquiry *inquiry, enum kl_severity severity,
                                  enum kl_evidence evidence, double gain_share)
{
    struct kl_finding *finding = KL_PUSH(inquiry->findings);
    *finding = (struct kl_finding){
        .rule = inquiry->rule,
        .severity = severity,
        .evidence = evidence,
        .process = inquiry->process,
        .device = inquiry->device_index,
        .gain_share = gain_share,
    };
    return finding;
}

const struct kl_finding *kl_warning_of(const struct kl_inquiry *inquiry, const char *rule)
{
    for (size_t index = 0; index < inquiry->findings->count; index++) {
        const struct kl_finding *finding = &inquiry->findings->item[index];
        if (finding->process == inquiry->process && finding->device == inquiry->device_index &&
            finding->severity >= KL_WARNING && strcmp(finding->rule, rule) == 0)
            return finding;
    }
    return NULL;
}

struct kl_check kl_partial_check(const struct kl_inquiry *inquiry, const char *reason)
{
    return kl_warning_of(inquiry, inquiry->rule) ? (struct kl_check){KL_FOUND, ""}
                                                 : (struct kl_check){KL_UNAVAILABLE, reason};
}
