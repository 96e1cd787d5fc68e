/* Reads a PyTorch memory snapshot, as the events that a recording would have had. */
#ifndef KL_READ_SNAPSHOT_SNAPSHOT_H
#define KL_READ_SNAPSHOT_SNAPSHOT_H

#include "decoder/read/reader.h"

extern const struct kl_reader kl_snapshot_reader;

#endif
