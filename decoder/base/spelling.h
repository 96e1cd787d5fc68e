/* For suggesting the word that was meant. */
#ifndef KL_BASE_SPELLING_H
#define KL_BASE_SPELLING_H

#include <stddef.h>

/* How many letters must be added, dropped or changed. Case does not count. */
size_t kl_edit_distance(const char *one, const char *other);

#endif
