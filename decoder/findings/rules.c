#include "decoder/findings/rule.h"

const struct kl_rule kl_rules[KL_RULE_COUNT] = {
    {"gc-cycles", KL_ABOUT_MEMORY, .check = kl_check_gc_cycles},
    {"leak", KL_ABOUT_MEMORY, .check = kl_check_leak},
    {"oom", KL_ABOUT_MEMORY, .check = kl_check_oom},
    {"pending-frees", KL_ABOUT_MEMORY, .check = kl_check_pending_frees},
    {"stream-cache", KL_ABOUT_MEMORY, .check = kl_check_stream_cache},
    {"graph-pools", KL_ABOUT_MEMORY, .check = kl_check_graph_pools},
    {"fragmentation", KL_ABOUT_MEMORY, .check = kl_check_fragmentation},
    {"launch-overhead", KL_ABOUT_TIME, .check = kl_check_launch_overhead},
    {"host-sync", KL_ABOUT_TIME, .check = kl_check_host_sync},
    {"pageable-copy", KL_ABOUT_TIME, .check = kl_check_pageable_copy},
    {"host-starvation", KL_ABOUT_TIME, .check = kl_check_host_starvation},
    {"allocation-churn", KL_ABOUT_TIME, .check = kl_check_allocation_churn},
    {"tensor-cores-unused", KL_ABOUT_KERNELS, .check = kl_check_tensor_cores_unused},
    {"register-spills", KL_ABOUT_KERNELS, .check = kl_check_register_spills},
    {"bank-conflicts", KL_ABOUT_KERNELS, .check = kl_check_bank_conflicts},
    {"uncoalesced-access", KL_ABOUT_KERNELS, .check = kl_check_uncoalesced_access},
    {"cache-locality", KL_ABOUT_KERNELS, .check = kl_check_cache_locality},
    {"divergence", KL_ABOUT_KERNELS, .check = kl_check_divergence},
    {"low-occupancy", KL_ABOUT_KERNELS, .check = kl_check_low_occupancy},
    {"dram-saturation", KL_ABOUT_KERNELS, .check = kl_check_dram_saturation},
    {"hang", KL_ABOUT_RANKS, .compare = kl_check_hang},
    {"straggler", KL_ABOUT_RANKS, .compare = kl_check_straggler},
    {"stray-context", KL_ABOUT_RANKS, .compare = kl_check_stray_context},
};

struct kl_finding *kl_add_finding(const struct kl_rule_input *input, enum kl_severity severity,
                                  enum kl_evidence evidence, double gain_share)
{
    struct kl_finding *finding = KL_PUSH(input->findings);
    *finding = (struct kl_finding){
        .rule = input->rule,
        .severity = severity,
        .evidence = evidence,
        .process = input->process,
        .device = input->device_index,
        .gain_share = gain_share,
    };
    return finding;
}

const struct kl_finding *kl_warning_of(const struct kl_rule_input *input, const char *rule)
{
    for (size_t index = 0; index < input->findings->count; index++) {
        const struct kl_finding *finding = &input->findings->item[index];
        if (finding->process == input->process && finding->device == input->device_index &&
            finding->severity >= KL_WARNING && strcmp(finding->rule, rule) == 0)
            return finding;
    }
    return NULL;
}

struct kl_check kl_partial_check(const struct kl_rule_input *input, const char *reason)
{
    return kl_warning_of(input, input->rule) ? (struct kl_check){KL_FOUND, ""}
                                             : (struct kl_check){KL_UNAVAILABLE, reason};
}
