/* Describes this process for the head of its trace. */
#ifndef KL_IDENTITY_H
#define KL_IDENTITY_H

#include "libkernalin/format/file.h"

/* Fills all but the durability, the cap and the checksum. */
void kl_identify(struct kl_identity *identity);

#endif
