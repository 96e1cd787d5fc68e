/* A rule looks at one device of one process, adds findings, and says how the check came out. It
 * neither parses nor prints. A new rule is one file, and one row in rules.c. */
#ifndef KL_FINDINGS_RULE_H
#define KL_FINDINGS_RULE_H

#include "decoder/base/units.h"
#include "decoder/findings/finding.h"
#include "decoder/model/model.h"

typedef KL_LIST(struct kl_finding) kl_findings;

struct kl_rule_input {
    const char *rule;
    const struct kl_model *model;
    const struct kl_device_model *device;
    const struct kl_time_view *time; /* of that device */
    const struct kl_kernel_list *kernels;
    bool *is_warned_of; /* for each of them */
    unsigned device_index;
    size_t process;
    uint64_t limit_bytes; /* as the user gave it, or 0 */
    struct kl_replays *replays;
    struct kl_sites *sites;
    struct kl_arena *arena;
    kl_findings *findings;
};

struct kl_ranks;

struct kl_rule {
    const char *name;
    enum {
        KL_ABOUT_MEMORY,
        KL_ABOUT_TIME,
        KL_ABOUT_KERNELS,
        KL_ABOUT_RANKS,
    } area;
    struct kl_check (*check)(const struct kl_rule_input *input);
    struct kl_check (*compare)(const struct kl_ranks *ranks); /* in its place, for the last area */
};

enum {
    KL_RULE_COUNT = 23
};

/* In the order in which they run: a later rule may defer to an earlier one's warning. */
extern const struct kl_rule kl_rules[KL_RULE_COUNT];

struct kl_check kl_check_gc_cycles(const struct kl_rule_input *input);
struct kl_check kl_check_leak(const struct kl_rule_input *input);
struct kl_check kl_check_oom(const struct kl_rule_input *input);
struct kl_check kl_check_pending_frees(const struct kl_rule_input *input);
struct kl_check kl_check_stream_cache(const struct kl_rule_input *input);
struct kl_check kl_check_graph_pools(const struct kl_rule_input *input);
struct kl_check kl_check_fragmentation(const struct kl_rule_input *input);
struct kl_check kl_check_launch_overhead(const struct kl_rule_input *input);
struct kl_check kl_check_host_sync(const struct kl_rule_input *input);
struct kl_check kl_check_pageable_copy(const struct kl_rule_input *input);
struct kl_check kl_check_host_starvation(const struct kl_rule_input *input);
struct kl_check kl_check_allocation_churn(const struct kl_rule_input *input);
struct kl_check kl_check_register_spills(const struct kl_rule_input *input);
struct kl_check kl_check_bank_conflicts(const struct kl_rule_input *input);
struct kl_check kl_check_uncoalesced_access(const struct kl_rule_input *input);
struct kl_check kl_check_cache_locality(const struct kl_rule_input *input);
struct kl_check kl_check_tensor_cores_unused(const struct kl_rule_input *input);
struct kl_check kl_check_divergence(const struct kl_rule_input *input);
struct kl_check kl_check_low_occupancy(const struct kl_rule_input *input);
struct kl_check kl_check_dram_saturation(const struct kl_rule_input *input);
struct kl_check kl_check_hang(const struct kl_ranks *ranks);
struct kl_check kl_check_straggler(const struct kl_ranks *ranks);
struct kl_check kl_check_stray_context(const struct kl_ranks *ranks);

/* Good until the next one is added. */
struct kl_finding *kl_add_finding(const struct kl_rule_input *input, enum kl_severity severity,
                                  enum kl_evidence evidence, double gain_share);

/* For a rule that has seen only part of what it needs. A warning stands, but nothing less can clear
 * the job. */
struct kl_check kl_partial_check(const struct kl_rule_input *input, const char *reason);

/* An earlier rule's warning about the same device, or NULL. Good until a finding is added. */
const struct kl_finding *kl_warning_of(const struct kl_rule_input *input, const char *rule);

#endif
