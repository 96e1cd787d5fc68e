/* Names the files that people bring and that Kernalin does not read. */
#ifndef KL_READ_FOREIGN_H
#define KL_READ_FOREIGN_H

#include <stdbool.h>

/* Whether its first bytes alone show that no reader should try it. */
bool kl_is_foreign(int fd);

/* What the file is, and how to get one that is read; or NULL. Only for a file that is foreign, or
 * that its reader has refused. */
const char *kl_name_foreign_file(const char *path);

#endif
