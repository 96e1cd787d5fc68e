/* A run's OOMs, errors and longest stalls, in fixed space. The compressor keeps them for keyframes.
 * The decoder takes them up from a keyframe, and goes on with the events that follow. */
#ifndef KL_FORMAT_INCIDENTS_H
#define KL_FORMAT_INCIDENTS_H

#include "libkernalin/format/failure.h"

enum kl_incident_group {
    KL_OOMS,
    KL_ERRORS,
    KL_STALLS,
    KL_INCIDENT_GROUPS,
};

enum {
    KL_INCIDENTS_IN_GROUP = 32
};

/* A zeroed one is empty. */
struct kl_incidents {
    unsigned count[KL_INCIDENT_GROUPS];
    struct kl_record item[KL_INCIDENT_GROUPS][KL_INCIDENTS_IN_GROUP];
    uint64_t steps;
    uint64_t active_ticks; /* when the latest call returned */
    uint32_t last_stack;
};

/* Takes any event. Returns the incident of an OOM that is the first of its kind, for the caller to
 * add the memory in use; else NULL. */
struct kl_record *kl_incidents_apply(struct kl_incidents *incidents,
                                     const struct kl_record *record);

/* The record that opens a keyframe's list. */
struct kl_record kl_incidents_last_call(const struct kl_incidents *incidents);

/* Takes a keyframe's incident, other than a peak or its owner. */
void kl_incidents_restore(struct kl_incidents *incidents, const struct kl_record *incident);

#endif
