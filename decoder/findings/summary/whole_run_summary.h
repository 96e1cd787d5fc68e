/* The peak, OOMs, errors and stalls of a process's whole run, whatever has wrapped. It outlives the
 * model. */
#ifndef KL_FINDINGS_SUMMARY_WHOLE_RUN_SUMMARY_H
#define KL_FINDINGS_SUMMARY_WHOLE_RUN_SUMMARY_H

#include "decoder/findings/rule.h"

struct kl_incident_summary {
    enum kl_incident_op op;
    unsigned result;
    unsigned device;
    int64_t at_ns; /* when it began */
    int64_t ns;
    uint64_t count;
    uint64_t step;
    uint64_t bytes; /* or the number of an Xid */
    uint64_t detail;
    bool is_overwritten; /* the events around it are gone */
    struct kl_site site;
    struct kl_site before; /* of a pause */
};

struct kl_incident_list {
    size_t count;
    struct kl_incident_summary *item;
};

/* The bytes and the count of OOMs are of the fullest GPU. An unknown figure is NAN. */
struct kl_whole_run_summary {
    bool is_known; /* it takes a recording, with no window chosen */
    unsigned device;
    double peak_requested_bytes;
    double peak_reserved_bytes;
    double ooms;

    /* Where the peak was higher than any that the events show; else NAN and empty. */
    double earlier_peak_ns;
    uint64_t earlier_peak_step;
    struct kl_evidence_table earlier_peak_owners;

    struct kl_incident_list incidents[KL_INCIDENT_GROUPS]; /* in order; stalls longest first */
};

struct kl_device_summary;

/* The input is about no device. */
const struct kl_whole_run_summary *kl_whole_run_summary_of(const struct kl_rule_input *input,
                                                           const struct kl_device_summary *devices,
                                                           size_t device_count);

#endif
