/* A ring file's header, repaired from its own copies where a part is damaged. */
#ifndef KL_READ_RING_HEADER_H
#define KL_READ_RING_HEADER_H

#include "libkernalin/format/status.h"

/* False if there is no whole identity. `was_mended` may be NULL. */
bool kl_read_header(int fd, struct kl_header *header, bool *was_mended);

/* The latest sample, then the one before. One that is missing or torn is zeros. */
void kl_read_host_memory(int fd, struct kl_host_memory samples[2]);

#endif
