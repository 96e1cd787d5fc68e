/* What the rules about memory share. */
#ifndef KL_FINDINGS_MEMORY_MEMORY_RULE_H
#define KL_FINDINGS_MEMORY_MEMORY_RULE_H

#include "decoder/findings/wording.h"
#include "decoder/model/memory/owners.h"

/* Whether the job did more work after a failed allocation, and whether it died of that. Programs do
 * catch OOM errors.
 */
bool kl_worked_on(const struct kl_rule_input *input, const struct kl_failed_alloc *failed_alloc);
bool kl_ended_at(const struct kl_rule_input *input, const struct kl_failed_alloc *failed_alloc);

/* What the memory fraction, or the limit given, lets PyTorch reserve; infinite if there is none. */
double kl_cap_bytes(const struct kl_rule_input *input);

/* Whether the device has PyTorch's cache on it, and whether its segments and requests are seen. */
bool kl_uses_cache(const struct kl_rule_input *input);
bool kl_sees_cache(const struct kl_rule_input *input);

/* Whether the stack builds, loads or moves a model, or makes an optimizer's state. */
bool kl_is_set_up(const struct kl_names *names, uint32_t stack);

/* A snapshot that was dumped with no history being recorded. */
bool kl_has_only_last_state(const struct kl_rule_input *input);

/* How a check that needs to see them came out. */
struct kl_check kl_cache_check(const struct kl_rule_input *input, bool found);

/* Whether the `oom` rule has warned with this cause, which then needs no warning of its own. */
bool kl_oom_was_of(const struct kl_rule_input *input, const char *cause);

/* For rules of a later area. */
bool kl_has_memory_warning(const struct kl_rule_input *input);

/* The bytes that `leak` and `gc-cycles` have warned of. */
double kl_growth_found(const struct kl_rule_input *input);

static inline bool kl_is_at_least(uint64_t bytes, double share, uint64_t floor_bytes,
                                  uint64_t of_bytes)
{
    return bytes >= floor_bytes && (double)bytes >= share * (double)of_bytes;
}

void kl_add_segment_creators(const struct kl_rule_input *input, const struct kl_moment *moment,
                             enum kl_segment_choice choice, struct kl_evidence_table *table);

const char *kl_pending_advice(const struct kl_rule_input *input, const struct kl_site *site);

#endif
