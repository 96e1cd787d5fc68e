/* Judgements and wording that more than one rule needs. */
#ifndef KL_FINDINGS_COMMON_H
#define KL_FINDINGS_COMMON_H

#include "decoder/findings/rule.h"

/* Steady-state figures are given a step, or a second where most of the time is not in steps. */
struct kl_pace {
    bool stepped;
    double ns;
    const char *per; /* "a step" */
};

struct kl_pace kl_pace_of(const struct kl_model *model);

/* "3.1 ms of an average step of 12 ms", for a share of steady time. */
const char *kl_time_gain_text(const struct kl_inquiry *inquiry, double share);

/* Adds a rate under both of its names; the one for steps is unknown without them. */
void kl_add_rate(struct kl_arena *arena, struct kl_metrics *metrics, const char *name,
                 double per_ns, struct kl_pace pace);

/* Something that had stopped before half of the run was over is start-up, whatever it cost. */
bool kl_persists(const struct kl_model *model, int64_t latest_ns);

/* Whether the job got no further after a refusal. Programs do catch them and carry on. */
bool kl_ended_at(const struct kl_model *model, const struct kl_refusal *refusal);

/* What the memory fraction lets PyTorch reserve; infinite if none is set. */
double kl_cap_bytes(const struct kl_inquiry *inquiry);

void kl_exhibit_ledger(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                       const char *when, struct kl_exhibit *exhibit);

/* Where the steady time went, as far as it is known. */
void kl_exhibit_time(const struct kl_inquiry *inquiry, struct kl_exhibit *exhibit);

/* "train.py:12", with the library line or backward node that did the work. */
const char *kl_site_text(struct kl_arena *arena, const struct kl_site *site);

#endif
