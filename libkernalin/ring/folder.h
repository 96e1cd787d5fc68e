/* Keeps a folder of traces under a cap, by deleting the oldest traces whose process is gone. A
 * process holds a lock on its own trace for as long as it lives. */
#ifndef KL_RING_FOLDER_H
#define KL_RING_FOLDER_H

#include <stdbool.h>
#include <stdint.h>

/* Whether the folder is within `cap_bytes`, with each live trace, the caller's too, counted at the
 * size that it may grow to. */
bool kl_folder_trim(const char *folder, uint64_t cap_bytes);

#endif
