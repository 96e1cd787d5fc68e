#include "decoder/model/run/whole_run.h"

#include <stdlib.h>

void kl_whole_run_free(struct kl_whole_run *whole)
{
    for (size_t index = 0; index < whole->peaks.count; index++)
        kl_table_free(&whole->peaks.item[index].owners);
    free(whole->peaks.item);
}

/* A keyframe that follows a gap covers everything before it, and starts the list afresh. */
void kl_whole_run_restore(struct kl_whole_run *whole, const struct kl_record *incident)
{
    if (incident->op == KL_INCIDENT_LAST_CALL) {
        kl_whole_run_free(whole);
        memset(whole, 0, sizeof *whole);
        whole->was_restated = true;
    }
    if (incident->op == KL_INCIDENT_TENSOR_PEAK || incident->op == KL_INCIDENT_DRIVER_PEAK) {
        *KL_PUSH(&whole->peaks) = (struct kl_earlier_peak){*incident, KL_STACK_TOTALS};
    } else if (incident->op == KL_INCIDENT_PEAK_OWNER && whole->peaks.count) {
        struct kl_stack_total *owner =
            kl_total_for(&whole->peaks.item[whole->peaks.count - 1].owners, incident->stack, 0);
        owner->value[KL_PEAK_OWNER_BYTES] = (double)incident->field[KL_INCIDENT_BYTES];
        owner->value[KL_PEAK_OWNER_BLOCKS] = (double)incident->field[KL_INCIDENT_COUNT];
    } else {
        kl_incidents_restore(&whole->incidents, incident);
    }
}

const struct kl_earlier_peak *kl_earlier_peak_of(const struct kl_whole_run *whole, unsigned device,
                                                 enum kl_incident_op op)
{
    for (size_t index = 0; index < whole->peaks.count; index++) {
        const struct kl_earlier_peak *peak = &whole->peaks.item[index];
        if (peak->incident.device == device && peak->incident.op == op)
            return peak;
    }
    return NULL;
}
