/* What is known of the whole run, whatever the ring has overwritten: the incidents that a keyframe
 * restates, with those of the events after it, and the memory peaks before it. */
#ifndef KL_MODEL_RUN_WHOLE_RUN_H
#define KL_MODEL_RUN_WHOLE_RUN_H

#include "decoder/model/stacks/line_totals.h"
#include "libkernalin/format/incidents.h"

enum kl_peak_owner_value {
    KL_PEAK_OWNER_BYTES,
    KL_PEAK_OWNER_BLOCKS,
};

struct kl_earlier_peak {
    struct kl_record incident;
    struct kl_table owners; /* stack totals */
};

struct kl_whole_run {
    struct kl_incidents incidents;
    bool was_restated; /* older recorders restate none of it */
    KL_LIST(struct kl_earlier_peak) peaks;
};

/* Takes a keyframe's incident record. */
void kl_whole_run_restore(struct kl_whole_run *whole, const struct kl_record *incident);
void kl_whole_run_free(struct kl_whole_run *whole);

/* `op` is that of a peak. NULL if there is none. */
const struct kl_earlier_peak *kl_earlier_peak_of(const struct kl_whole_run *whole, unsigned device,
                                                 enum kl_incident_op op);

#endif
