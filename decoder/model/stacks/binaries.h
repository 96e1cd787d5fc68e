/* Finds the file of a module that ran: where it was, or else by its build id. */
#ifndef KL_MODEL_STACKS_BINARIES_H
#define KL_MODEL_STACKS_BINARIES_H

#include <stdbool.h>
#include <sys/stat.h>

/* Makes the binaries and debug files in a folder, at any depth, known for the rest of the process.
 * Before any trace is read. False, with errno set, if it cannot be listed. */
bool kl_add_symbol_folder(const char *folder);

/* NULL if no file here is the one that ran. */
const char *kl_find_binary(const char *path, const char *build_id, time_t recorded,
                           struct stat *status);

#endif
