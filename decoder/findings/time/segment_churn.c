#include "decoder/findings/time/segment_churn.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/time/churn_wording.h"

/* With no times to go by, it must happen in most steps to be worth a warning. */
#define WARNING_ROUNDS_PER_STEP 0.5

enum {
    LEAST_ROUNDS = 3, /* start-up and cuDNN's benchmark may empty the cache once or twice */
    WARNING_ROUNDS_WITHOUT_STEPS = 5,
};

static const char *summary_of(const struct kl_rule_input *input, const double *value)
{
    return kl_format(input->arena, "%s segments (%s) freed and allocated again, in %s rounds",
                     kl_number(value[KL_CHURN_ALLOCS]).text,
                     kl_bytes_clamped(value[KL_CHURN_BYTES]).text,
                     kl_number(value[KL_CHURN_ROUNDS]).text);
}

static void add_metrics(const struct kl_rule_input *input, const double *value,
                        struct kl_metrics *metrics)
{
    double steps = input->run->optimizer_steps ? (double)input->run->optimizer_steps : NAN;
    kl_add_number(metrics, "host_ms_per_step", NAN);
    kl_add_number(metrics, "driver_allocs_per_step", value[KL_CHURN_ALLOCS] / steps);
    kl_add_number(metrics, "driver_frees_per_step", value[KL_CHURN_FREES] / steps);
    kl_add_number(metrics, "bytes_per_step", value[KL_CHURN_BYTES] / steps);
    kl_add_number(metrics, "rounds", value[KL_CHURN_ROUNDS]);
}

static bool check_cause(const struct kl_rule_input *input, enum kl_churn_cause cause)
{
    const struct kl_churn_wording *wording = &kl_churn_wordings[cause];
    const struct kl_churn *churn = &input->memory->churn;
    struct kl_lines lines = kl_places_of(&churn->segments[cause], input->sites);
    double rounds = lines.total[KL_CHURN_ROUNDS];
    double steps = (double)input->run->optimizer_steps;
    if (rounds < LEAST_ROUNDS)
        return false;
    bool recurs = steps >= LEAST_ROUNDS ? rounds >= WARNING_ROUNDS_PER_STEP * steps
                                        : rounds >= WARNING_ROUNDS_WITHOUT_STEPS;
    bool is_symptom = cause == KL_CHURN_RETRY && kl_has_memory_warning(input);
    struct kl_finding *finding =
        kl_add_finding(input, recurs && !is_symptom ? KL_WARNING : KL_INFO, KL_MEASURED, 0);
    kl_add_text(&finding->metrics, "cause", wording->cause);
    kl_add_number(&finding->metrics, "gain_share", NAN);
    add_metrics(input, lines.total, &finding->metrics);
    finding->table.blamed_line_caption = "Lines that cause the most";
    for (size_t index = 0; index < kl_shown_count(&lines); index++) {
        const struct kl_line *line = &lines.line[index];
        add_metrics(
            input, line->value,
            kl_add_blamed_line(&finding->table, line->site, summary_of(input, line->value)));
    }
    finding->site = kl_first_known_site(&finding->table);
    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title = kl_format(input->arena, "Allocation churn: %s %s: %s.", where,
                               wording->happening, summary_of(input, lines.total));
    finding->advice =
        kl_format(input->arena, "%s %s%s. `kernalin run` measures the time that this takes.",
                  wording->fix, where, wording->fix_rest);
    return true;
}

struct kl_check kl_check_segment_churn(const struct kl_rule_input *input)
{
    bool empties = check_cause(input, KL_CHURN_EMPTY_CACHE);
    return kl_cache_check(input, check_cause(input, KL_CHURN_RETRY) || empties);
}
