/* The cheapest change that gets a job past its failed allocation and through the rest of its step,
 * by a replay. */
#ifndef KL_FINDINGS_MEMORY_OOM_FIX_H
#define KL_FINDINGS_MEMORY_OOM_FIX_H

#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/replay/changes/batch.h"
#include "decoder/replay/changes/outlook.h"

/* The job up to the failure. */
struct kl_failed_job {
    bool is_known; /* else nothing here may be used */
    bool can_replay;
    bool runs_model;
    struct kl_program program;
    struct kl_batch_evidence batch;
    kl_layers layers; /* none if the job checkpoints them already */
    enum kl_outlook outlook;
    struct kl_model_state state;
};

void kl_failed_job_read(const struct kl_rule_input *input, struct kl_failed_job *job);
void kl_failed_job_free(struct kl_failed_job *job);

struct kl_oom_fix {
    bool is_found;
    struct kl_job_change change;
    const struct kl_prediction *setting; /* may be NULL */
    struct kl_changed_outcome outcome;
};

/* Whether it is more than a setting. */
bool kl_changes_job(const struct kl_job_change *change);

/* The best setting that is enough by itself, or NULL. */
const struct kl_prediction *kl_lasting_setting(const struct kl_rule_input *input,
                                               const struct kl_failed_job *job);

/* Each change that it tries includes `base`. */
struct kl_oom_fix kl_cheapest_fix(const struct kl_rule_input *input,
                                  const struct kl_failed_job *job, struct kl_job_change base);

/* What to do beyond dropping a checkpoint, and what the replay then shows, as sentences. */
const char *kl_fix_text(const struct kl_rule_input *input, const struct kl_failed_job *job,
                        const struct kl_oom_fix *fix);

/* `fix`, `batch_divisor` and `needed_bytes`. */
void kl_add_fix_metrics(const struct kl_rule_input *input, const struct kl_oom_fix *fix,
                        struct kl_metrics *metrics);

#endif
