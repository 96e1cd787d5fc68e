/* Temporary files, under TMPDIR. */
#ifndef KL_BASE_TEMPORARY_H
#define KL_BASE_TEMPORARY_H

const char *kl_temporary_folder(void);

/* A file with no name; or -1, with errno set. */
int kl_temporary_file(void);

#endif
