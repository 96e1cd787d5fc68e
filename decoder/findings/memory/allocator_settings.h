/* What the replay lets a rule say about allocator settings. Replays are run only when first asked
 * for, and are shared by the rules and the summary of one device. */
#ifndef KL_FINDINGS_MEMORY_ALLOCATOR_SETTINGS_H
#define KL_FINDINGS_MEMORY_ALLOCATOR_SETTINGS_H

#include "decoder/findings/rule.h"
#include "decoder/replay/conf_search.h"

/* A zeroed one is ready for use. */
struct kl_replays {
    bool has_begun;
    struct kl_whatif whatif;
    struct kl_ranking ranking;
    bool is_brief;
    const struct kl_prediction *best;
};

/* NULL if the recording cannot be replayed, or its replay does not reproduce it. */
const struct kl_whatif *kl_whatif_of(const struct kl_rule_input *input);

/* The setting that the replay confirms to be best, or NULL. */
const struct kl_prediction *kl_best_setting(const struct kl_rule_input *input, bool briefly);

/* What changing the program in this way would save, or `ceiling_bytes` if it cannot be replayed. */
uint64_t kl_supposed_gain(const struct kl_rule_input *input, unsigned suppositions,
                          uint64_t ceiling_bytes);

/* "Set PYTORCH_CUDA_ALLOC_CONF=...". */
const char *kl_setting_text(const struct kl_rule_input *input,
                            const struct kl_prediction *prediction);

/* What counts as help from a setting. */
enum kl_help {
    KL_SAVES_MEMORY,
    KL_SERVES_REQUEST, /* the one that failed */
    KL_NONE_LASTS,     /* any that serves it is known to fail later */
};

/* After kl_best_setting(): the settings that were tried in vain or are ruled out, then `more`, as a
 * list. */
const char *kl_unhelpful_settings(const struct kl_rule_input *input, enum kl_help help,
                                  const char *more);

static inline bool kl_gets_past_failure(const struct kl_outcome *outcome)
{
    return outcome->serves_last_failed_alloc && !outcome->fails_anew;
}

/* `conf`, `predicted_peak_bytes`, `saved_bytes` and `replay_error_bytes`. Takes NULL. */
void kl_add_setting_metrics(const struct kl_rule_input *input,
                            const struct kl_prediction *prediction, struct kl_metrics *metrics);

bool kl_sets_only(const struct kl_prediction *prediction, const char *key);

#endif
