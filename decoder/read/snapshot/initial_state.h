/* A snapshot has one device's memory at the end, and the latest events. This finds what the device
 * held before the first event, and the details of each event that only a Kernalin trace states. */
#ifndef KL_READ_SNAPSHOT_INITIAL_STATE_H
#define KL_READ_SNAPSHOT_INITIAL_STATE_H

#include "decoder/read/snapshot/objects.h"

typedef KL_LIST(struct kl_snapshot_event) kl_snapshot_events;

struct kl_device_history {
    kl_snapshot_events initial_state; /* as a keyframe has it: segments, then blocks */
    kl_snapshot_events events;
};

/* Fills `initial_state`, and the events' pools and page sizes. `segments` are those of every
 * device. False if they describe more memory than any device has. */
bool kl_find_initial_state(struct kl_device_history *history, const struct kl_objects *objects,
                           kl_values segments, unsigned device, const struct kl_conf *conf);

/* Then infers each block's size, the calls of empty_cache(), and steps as the stacks show them. */
void kl_infer(struct kl_device_history *history, const struct kl_names *names,
              const struct kl_conf *conf);

#endif
