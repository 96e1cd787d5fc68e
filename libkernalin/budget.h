/* KERNALIN_BUDGET: which events are shed (not recorded) to keep the cost within the budget, and the
 * records that say so.
 *
 * Unused budget builds up as credit, which is spent on a window in which everything is recorded,
 * since the rules about time need whole steps. Between windows, only as much is skipped as lets the
 * credit build up again. */
#ifndef KL_BUDGET_H
#define KL_BUDGET_H

#include <stdatomic.h>

#include "libkernalin/config.h"
#include "libkernalin/format/record.h"

extern _Atomic uint8_t kl_budget_level;   /* enum kl_shed_level */
extern _Atomic uint64_t kl_shed_calls[2]; /* others, and launches */

/* When recording starts, after the dictionary. */
void kl_budget_open(const struct kl_config *config);

/* From the compressor, at each poll. */
void kl_budget_review(bool is_last);

/* The rest are for any thread. */
static inline bool kl_sheds(enum kl_shed_level level)
{
    return __builtin_expect(atomic_load_explicit(&kl_budget_level, memory_order_relaxed) >= level,
                            0);
}

static inline void kl_count_shed_call(bool is_launch)
{
    atomic_fetch_add_explicit(&kl_shed_calls[is_launch], 1, memory_order_relaxed);
}

#endif
