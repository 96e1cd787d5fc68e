/* Detects when another tool starts to use CUPTI. Any thread. */
#ifndef KL_CUPTI_CLIENTS_H
#define KL_CUPTI_CLIENTS_H

/* For a dlsym on a handle. The caller gets the real function, and is assumed to be about to use
 * it. */
void kl_cupti_note_lookup(const char *name);

#endif
