/* Which job a process belongs to, and its place there, by the launchers' conventions. */
#ifndef KL_JOB_H
#define KL_JOB_H

#include "libkernalin/format/file.h"

/* -1 if there is none. */
int32_t kl_find_rank(void);

void kl_find_job(struct kl_job *job, const char *host);

#endif
