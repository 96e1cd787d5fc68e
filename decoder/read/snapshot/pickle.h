/* Reads a pickle of plain data, gzipped or not. An opcode that would import a name or call anything
 * is rejected, so nothing in the file is ever run. */
#ifndef KL_READ_SNAPSHOT_PICKLE_H
#define KL_READ_SNAPSHOT_PICKLE_H

#include "decoder/read/snapshot/objects.h"

/* Returns NULL, or the cause and the fix, to follow the path in a sentence. */
const char *kl_pickle_read(const char *path, struct kl_objects *objects, kl_value *root,
                           struct kl_arena *arena);

#endif
