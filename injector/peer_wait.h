/* Marks where a thread waits for other ranks outside any CUDA call, which would look like CPU work.
 * Any host thread. */
#ifndef KL_PEER_WAIT_H
#define KL_PEER_WAIT_H

#include <stdbool.h>

/* Whether the wait was marked, which is what its end takes. */
bool kl_peer_wait_begin(void);
void kl_peer_wait_end(bool is_marked);

#endif
