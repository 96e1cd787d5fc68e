/* Reads a ring file: its chunks by number, then what is still staged. */
#ifndef KL_READ_RING_RING_H
#define KL_READ_RING_RING_H

#include "decoder/read/reader.h"

extern const struct kl_reader kl_ring_reader;

#endif
