/* A rule looks at one GPU of one process, adds findings, and says how the check came out. It
 * neither parses nor prints. A new rule is one file, and one row in rules.def. */
#ifndef KL_FINDINGS_RULE_H
#define KL_FINDINGS_RULE_H

#include "decoder/base/units.h"
#include "decoder/findings/finding.h"
#include "decoder/model/kernels/counters.h"
#include "decoder/model/memory/memory.h"
#include "decoder/model/run/run.h"
#include "decoder/model/time/device_time.h"

typedef KL_LIST(struct kl_finding) kl_findings;

struct kl_rule_input {
    const struct kl_rule *rule;

    /* What the trace and its model say. The last three are of this GPU. */
    const struct kl_trace *trace;
    const struct kl_run *run;
    const struct kl_device_memory *memory;
    const struct kl_device_time *gpu;
    const struct kl_counters *counters;

    /* Worked out from those once, for all the rules. */
    const struct kl_time_view *time;
    const struct kl_kernel_list *kernels;
    const struct kl_work_list *work;
    struct kl_replays *replays;

    unsigned device_index;
    bool is_main_device;     /* the one that findings about the whole process are made for */
    bool hides_minor_advice; /* so it is not worth a replay */
    size_t process;
    uint64_t limit_bytes; /* as the user gave it, or 0 */
    struct kl_sites *sites;
    struct kl_arena *arena;
    kl_findings *findings;
};

struct kl_ranks;

enum kl_area {
    KL_ABOUT_MEMORY,
    KL_ABOUT_TIME,
    KL_ABOUT_KERNELS,
    KL_ABOUT_RANKS,
    KL_ABOUT_ENDING,
};

enum {
    KL_MOST_DEFERRALS = 8
};

/* See rules.def. */
struct kl_rule {
    const char *name;
    enum kl_area area;
    unsigned needs;
    const char *defers_to[KL_MOST_DEFERRALS];
    struct kl_check (*check)(const struct kl_rule_input *input);
    struct kl_check (*compare)(
        const struct kl_ranks *ranks);             /* in its place, for all the processes */
    bool (*combine)(const struct kl_ranks *ranks); /* after `check`; whether it found more */
};

#define DEVICE_RULE(name, function, ...) \
    struct kl_check function(const struct kl_rule_input *input);
#define COMBINED_RULE(name, function, combine, ...) \
    DEVICE_RULE(name, function, 0) bool combine(const struct kl_ranks *ranks);
#define RANKS_RULE(name, function, ...) struct kl_check function(const struct kl_ranks *ranks);
#define ENDING_RULE(name, function, ...) struct kl_check function(const struct kl_ranks *job);
#include "decoder/findings/rules.def"
#undef ENDING_RULE
#undef DEVICE_RULE
#undef COMBINED_RULE
#undef RANKS_RULE

enum {
#define DEVICE_RULE(...) +1
#define COMBINED_RULE(...) +1
#define RANKS_RULE(...) +1
#define ENDING_RULE(...) +1
    KL_RULE_COUNT = 0
#include "decoder/findings/rules.def"
#undef ENDING_RULE
#undef DEVICE_RULE
#undef COMBINED_RULE
#undef RANKS_RULE
};

extern const struct kl_rule kl_rules[KL_RULE_COUNT];

/* The name must be a rule's. */
const struct kl_rule *kl_rule_named(const char *name);

/* The order in which they run. It does not depend on the order of the rows. */
void kl_order_rules(const struct kl_rule *order[KL_RULE_COUNT]);

/* Good until the next one is added. */
struct kl_finding *kl_add_finding(const struct kl_rule_input *input, enum kl_severity severity,
                                  enum kl_evidence evidence, double gain_share);

/* For a rule that has seen only part of what it needs. A warning stands, but nothing less can clear
 * the job. */
struct kl_check kl_partial_check(const struct kl_rule_input *input, const char *reason);

/* A warning about the same GPU, or NULL. Good until a finding is added. The rule must be this one,
 * one that it defers to, or one of an earlier area. */
const struct kl_finding *kl_warning_of(const struct kl_rule_input *input, const char *rule);

#endif
