#include "decoder/findings/memory/allocator_settings.h"

#include <math.h>

/* A setting that saves less than this share is not worth the change. */
#define HELPFUL_SHARE 0.02
#define HARMFUL_SHARE 0.10

/* A limit that is more than the job is seen to have had is the GPU's size, not PyTorch's share. */
const struct kl_whatif *kl_whatif_of(const struct kl_rule_input *input)
{
    struct kl_replays *replays = input->replays;
    uint64_t ceiling = input->memory->script.first_ceiling_bytes;
    if (!replays->has_begun && !kl_why_no_replay(input->trace, input->memory)) {
        replays->whatif = (struct kl_whatif){
            input->trace, input->memory, input->arena,
            .limit_bytes = ceiling && input->limit_bytes > ceiling ? 0 : input->limit_bytes};
        kl_whatif_begin(&replays->whatif);
    }
    replays->has_begun = true;
    return replays->whatif.is_trusted ? &replays->whatif : NULL;
}

const struct kl_prediction *kl_best_setting(const struct kl_rule_input *input, bool briefly)
{
    struct kl_replays *replays = input->replays;
    const struct kl_whatif *whatif = kl_whatif_of(input);
    if (whatif && (!replays->ranking.count || (replays->is_brief && !briefly))) {
        replays->is_brief = briefly;
        replays->ranking = kl_search_confs(whatif, briefly);
        replays->best = kl_best_change(whatif, &replays->ranking);
    }
    return replays->best;
}

uint64_t kl_supposed_gain(const struct kl_rule_input *input, unsigned suppositions,
                          uint64_t ceiling_bytes)
{
    const struct kl_whatif *whatif = kl_whatif_of(input);
    if (!whatif)
        return ceiling_bytes;
    struct kl_outcome outcome = kl_replay_with_changes(whatif, suppositions);
    return kl_saved_bytes(whatif, &outcome);
}

const char *kl_setting_text(const struct kl_rule_input *input,
                            const struct kl_prediction *prediction)
{
    const char *recorded = input->replays->whatif.recorded_text;
    if (!*prediction->text)
        return kl_format(input->arena, "Remove %s from PYTORCH_CUDA_ALLOC_CONF", recorded);
    if (*recorded && !strstr(prediction->text, recorded))
        return kl_format(input->arena, "Set PYTORCH_CUDA_ALLOC_CONF=%s, in place of %s",
                         prediction->text, recorded);
    return kl_format(input->arena, "Set PYTORCH_CUDA_ALLOC_CONF=%s", prediction->text);
}

static bool helps(const struct kl_whatif *whatif, const struct kl_outcome *outcome,
                  enum kl_help help)
{
    if (help != KL_SAVES_MEMORY)
        return help == KL_SERVES_REQUEST && kl_gets_past_failure(outcome);
    return (double)kl_saved_bytes(whatif, outcome) >=
               HELPFUL_SHARE * (double)whatif->control.peak_reserved_bytes ||
           (!outcome->failed_allocs && 2 * outcome->retries < whatif->control.retries);
}

bool kl_sets_only(const struct kl_prediction *prediction, const char *key)
{
    const struct kl_conf *conf = &prediction->conf;
    int kinds = conf->expandable + (conf->max_split_bytes != KL_NO_MAX_SPLIT) +
                (conf->divisions[0] != 0) + (conf->collection_threshold > 0);
    return kinds == 1 && strncmp(prediction->text, key, strlen(key)) == 0;
}

/* NULL if some value of the setting helps, or none was tried. */
static const char *judge(const struct kl_rule_input *input, const char *key, enum kl_help help)
{
    const struct kl_replays *replays = input->replays;
    const struct kl_prediction *usual = NULL;
    for (size_t index = 0; index < replays->ranking.count; index++) {
        const struct kl_prediction *tried = &replays->ranking.item[index];
        if (!kl_sets_only(tried, key))
            continue;
        if (helps(&replays->whatif, &tried->outcome, help))
            return NULL;
        if (!usual || tried->conf.max_split_bytes == 128 * KL_MIB)
            usual = tried;
    }
    if (!usual)
        return NULL;
    double before = (double)replays->whatif.control.peak_reserved_bytes;
    double added = (double)usual->outcome.peak_reserved_bytes - before;
    if (help != KL_SAVES_MEMORY || added < HARMFUL_SHARE * before)
        return key;
    const char *value = strchr(usual->text, ':') + 1;
    return kl_format(input->arena, "%s (at %.*s it adds %s)", key, (int)strcspn(value, ","), value,
                     kl_bytes((uint64_t)added).text);
}

const char *kl_unhelpful_settings(const struct kl_rule_input *input, enum kl_help help,
                                  const char *more)
{
    const char *obstacle = input->replays->whatif.why_no_expandable;
    const char *items[] = {judge(input, "expandable_segments", help),
                           judge(input, "max_split_size_mb", help),
                           judge(input, "roundup_power2_divisions", help),
                           judge(input, "garbage_collection_threshold", help), more};
    const char *list = NULL;
    if (input->memory->cache.expandable)
        items[0] = "expandable_segments (already on)";
    else if (obstacle)
        items[0] = kl_format(input->arena, "expandable_segments (%s)", obstacle);
    for (size_t index = 0; index < KL_COUNT(items); index++) {
        if (items[index])
            list = list ? kl_format(input->arena, "%s, %s", list, items[index]) : items[index];
    }
    return list ? kl_format(input->arena, "%s.", list) : NULL;
}

void kl_add_setting_metrics(const struct kl_rule_input *input,
                            const struct kl_prediction *prediction, struct kl_metrics *metrics)
{
    const struct kl_whatif *whatif = &input->replays->whatif;
    kl_add_text(metrics, "conf", prediction ? prediction->text : NULL);
    kl_add_number(metrics, "predicted_peak_bytes",
                  prediction ? (double)prediction->outcome.peak_reserved_bytes : NAN);
    kl_add_number(metrics, "saved_bytes",
                  prediction ? (double)kl_saved_bytes(whatif, &prediction->outcome) : NAN);
    kl_add_number(metrics, "replay_error_bytes",
                  whatif->memory ? (double)whatif->baseline.peak_reserved_bytes -
                                       (double)input->memory->script.peak_reserved_bytes
                                 : NAN);
}
