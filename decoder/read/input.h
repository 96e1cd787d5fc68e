/* Opens a file and tells from its content what it is. */
#ifndef KL_READ_INPUT_H
#define KL_READ_INPUT_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

/* A descriptor that can be read at any offset, unpacked if the file was gzipped. On failure, -1 and
 * in `error` the cause and the fix. */
int kl_input_open(const char *path, struct kl_arena *arena, const char **error);

/* The error for a file that no reader could read. */
const char *kl_input_explain(int fd);

/* Returns how many bytes there were, and zeroes the rest. */
size_t kl_read_at(int fd, uint64_t offset, void *bytes, size_t count);

#endif
