/* The syntax of sizes in settings, so that `kernalin doctor` judges them as the recorder does. */
#ifndef KL_FORMAT_SIZE_H
#define KL_FORMAT_SIZE_H

#include <stdbool.h>
#include <stdint.h>

#define KL_MIB ((uint64_t)1 << 20)
#define KL_DEFAULT_CAP_BYTES (64 * KL_MIB)
#define KL_LEAST_CAP_BYTES (4 * KL_MIB)

/* "64M", "1.5 GiB", "500mb". K, M, G and T, alone or with "iB", are powers of 1024; with "B" they
 * are powers of 1000. */
bool kl_parse_size(const char *text, uint64_t *bytes);

#endif
