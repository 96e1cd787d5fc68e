/* What a rule returns. Every text belongs to the report's arena, and may hold the user's own. */
#ifndef KL_FINDINGS_FINDING_H
#define KL_FINDINGS_FINDING_H

#include "decoder/model/stacks/sites.h"

enum kl_severity {
    KL_INFO,
    KL_WARNING,
    KL_CRITICAL,
};

enum kl_evidence {
    KL_MEASURED,
    KL_ESTIMATED,
    KL_STATIC,
};

enum {
    KL_MAX_METRICS = 24,
    KL_MAX_BLAMED_LINES = 5,
    KL_MAX_ROWS = 22,
};

struct kl_metric {
    const char *name;
    double number; /* NAN is unknown */
    const char *text;
    bool is_flag;
};

struct kl_metrics {
    size_t count;
    struct kl_metric item[KL_MAX_METRICS];
};

void kl_add_number(struct kl_metrics *metrics, const char *name, double number);
void kl_add_text(struct kl_metrics *metrics, const char *name, const char *text); /* or NULL */
void kl_add_flag(struct kl_metrics *metrics, const char *name, bool flag);

/* NULL if there is none. */
const struct kl_metric *kl_metric_of(const struct kl_metrics *metrics, const char *name);

struct kl_blamed_line {
    struct kl_site site;
    const char *summary;
    struct kl_metrics metrics;
};

/* The evidence as a reader sees it: a few figures that add up, and the lines behind them. */
struct kl_evidence_table {
    const char *caption;
    size_t row_count;
    struct {
        const char *label;
        const char *value;
        const char *remark; /* may be NULL */
    } row[KL_MAX_ROWS];
    const char *blamed_line_caption;
    size_t blamed_line_count;
    struct kl_blamed_line blamed_line[KL_MAX_BLAMED_LINES];
    const char *remark;    /* on the first of them; may be NULL */
    bool lists_every_line; /* even on the first screen */
    bool has_long_labels;  /* they are the user's names */
};

void kl_add_row(struct kl_evidence_table *table, const char *label, const char *value,
                const char *remark);
struct kl_metrics *kl_add_blamed_line(struct kl_evidence_table *table, struct kl_site site,
                                      const char *summary);

/* A snapshot has no lines for the backward pass, and the next largest is more use than none. */
struct kl_site kl_first_known_site(const struct kl_evidence_table *table);

struct kl_finding {
    const char *rule;
    enum kl_severity severity;
    enum kl_evidence evidence;
    size_t process;          /* in the report */
    const size_t *processes; /* all that have it, once the report is concluded; that one first */
    size_t process_count;
    const char *brief; /* of a finding about ranks, whose title names them: a clause */
    unsigned device;
    double gain_share; /* of the time or of the memory: what findings are ranked by */
    const char *title;
    const char *advice;
    const char *first_action; /* of what can end a job: a short sentence for the verdict; or NULL */
    const char *wont_help;    /* may be NULL, as may the kernel */
    const char *kernel;
    struct kl_site site;
    struct kl_site asked_at;    /* of an allocation that failed */
    struct kl_site surfaced_at; /* the call that returned the error, or that waits */
    struct kl_metrics metrics;
    struct kl_evidence_table table;
};

/* In rising order of what prevails when devices and processes differ. */
enum kl_status {
    KL_NOTHING_TO_CHECK, /* shown as unavailable, unless some other device has an answer */
    KL_CLEAN,
    KL_UNAVAILABLE,
    KL_FOUND,
};

struct kl_check {
    enum kl_status status;
    const char *reason;
};

#endif
