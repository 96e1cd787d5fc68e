/* Whether the process behind a trace has exited, was killed, or still runs. */
#ifndef KL_READ_RING_ENDING_H
#define KL_READ_RING_ENDING_H

#include "decoder/read/trace.h"

enum kl_ending kl_ending_of(const struct kl_header *header);

#endif
