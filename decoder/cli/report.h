/* Reporting, for `report`, for `diff` and for the end of `run`. */
#ifndef KL_CLI_REPORT_H
#define KL_CLI_REPORT_H

#include "decoder/cli/traces.h"
#include "decoder/render/render.h"

/* Which findings make a command fail. A zeroed one lets all pass. */
struct kl_finding_gate {
    bool has_severity;
    enum kl_severity severity;
    bool has_rule[KL_RULE_COUNT];
};

struct kl_report_request {
    bool as_json;
    bool everything;
    const char *page; /* where to write HTML too; may be NULL, as may the kernel */
    const char *kernel;
    struct kl_when when;
    uint64_t limit_bytes;
    struct kl_finding_gate gate;
    struct kl_silences silences;
};

/* Reads the traces into a report, and complains of those that it cannot. False if that is all. */
bool kl_read_report(struct kl_report *report, struct kl_traces *traces);

/* Returns the exit status. */
int kl_print_report(FILE *out, struct kl_traces *traces, struct kl_report_request *request);

// clang-format off
#define KL_IGNORE_OPTION {"ignore", required_argument, NULL, 'I'}
// clang-format on
#define KL_IGNORE_HELP                \
    "  --ignore RULE[:FILE[:LINE]]\n" \
    "                       silence those findings, as a line of a " KL_IGNORE_FILE " file does\n"

/* Takes that option, and passes over any other. False, after complaining, on a mistake. */
bool kl_read_ignore(struct kl_silences *silences, int option, const char *value);

/* Complains of each new mistake in the files. False if there was one. */
bool kl_check_silences(struct kl_silences *silences);

/* Takes a severity or a rule's name. Quietly false for any other word. */
bool kl_read_finding_gate(const char *text, struct kl_finding_gate *gate);

/* Complains of a rule that has a gate and could not be checked. A gate must not pass on that. */
bool kl_can_judge(const struct kl_finding_gate *gate, const struct kl_report *report);

/* The word that was given for the gate that the finding trips, or NULL. The finding may be NULL. */
const char *kl_tripped_gate(const struct kl_finding_gate *gate, const struct kl_finding *finding);

#endif
