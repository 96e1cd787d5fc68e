/* Phrases that more than one rule, or a rule and a view, use. */
#ifndef KL_FINDINGS_WORDING_H
#define KL_FINDINGS_WORDING_H

#include "decoder/findings/rule.h"

#define KL_MISSING_EVENTS                                                                         \
    "allocation events are missing, so later memory use is unknown; record again, with a larger " \
    "KERNALIN_RING_SIZE if events were dropped"
#define KL_NEEDS_RANKS "needs several ranks of one run; give the folder that holds their traces"
#define KL_NEEDS_ENDING "needs a recording up to the job's end or its latest event"
#define KL_LACKS_CPU_RECORDS "no stack samples or settings were recorded; use this `kernalin run`"
#define KL_NEEDS_STEPS "needs a loop of 20 steps or more"
#define KL_NEEDS_NVIDIA "a profile does not show it, and Kernalin records only on NVIDIA's GPUs"
#define KL_NEEDS_COUNTERS "record with KERNALIN_MODE=counters"

/* "train.py:12", with the library line or backward node that did the work. */
const char *kl_site_text(struct kl_arena *arena, const struct kl_site *site);

/* " after step 30", or nothing. */
const char *kl_after_step(struct kl_arena *arena, uint64_t step);

/* "6 tensors (5.86 GiB)". The noun is singular. */
const char *kl_holding_text(const struct kl_rule_input *input, double bytes, double count,
                            const char *noun);

/* "once", or "4 times". */
const char *kl_times_text(struct kl_arena *arena, double count);

/* Why the file has no stack samples, and how to get them. */
const char *kl_why_unsampled(const struct kl_rule_input *input);

extern const char *const kl_phase_names[KL_PHASE_KINDS];

bool kl_uses_framework(const struct kl_rule_input *input, const char *framework);

/* The fix of the innermost frame that has one; or else of the innermost framework on the stack that
 * has one; or else of the job's framework. */
const char *kl_fix_at(const struct kl_rule_input *input, enum kl_meaning meaning, uint32_t stack,
                      const char *where);

/* How many of the lines are worth a row. */
size_t kl_shown_count(const struct kl_lines *lines);

#endif
