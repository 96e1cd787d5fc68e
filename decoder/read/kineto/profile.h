/* Reads a torch.profiler trace, as the events that timeline mode would have recorded. */
#ifndef KL_READ_KINETO_PROFILE_H
#define KL_READ_KINETO_PROFILE_H

#include "decoder/read/reader.h"

extern const struct kl_reader kl_profile_reader;

#endif
