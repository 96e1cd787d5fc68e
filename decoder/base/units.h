/* Quantities as people read them. Each result lives until the end of the full expression. */
#ifndef KL_BASE_UNITS_H
#define KL_BASE_UNITS_H

#include <stdint.h>

#define KL_US 1000LL
#define KL_MS (1000 * KL_US)
#define KL_SECOND (1000 * KL_MS)

struct kl_quantity {
    char text[40];
};

struct kl_quantity kl_bytes(uint64_t bytes); /* "1.50 GiB" */
struct kl_quantity kl_time(double ns);       /* "12.3 ms" */
struct kl_quantity kl_number(double count);  /* "12,345", or "2.5" */
struct kl_quantity kl_flops(double flops);   /* "7.15 TFLOP" */
struct kl_quantity kl_percent(double share); /* "42%" */

/* For a figure that was worked out, and that a damaged file can push out of range. */
struct kl_quantity kl_bytes_clamped(double bytes);

static inline const char *kl_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
