#include "decoder/render/text/whatif.h"
#include "decoder/render/safe_text.h"
#include "decoder/render/text/terminal.h"

enum {
    SHOWN_SCENARIOS = 8,
    SHOWN_DEVICES = 4,
    SETTING_COLUMNS = 52,
};

static const char *whose(struct kl_arena *arena, const struct kl_whatif_answer *answer)
{
    if (answer->rank >= 0)
        return kl_format(arena, "Rank %d, GPU %u", answer->rank, answer->device);
    if (answer->pid >= 0)
        return kl_format(arena, "Process %lld, GPU %u", (long long)answer->pid, answer->device);
    return kl_format(arena, "%s, GPU %u", answer->path, answer->device);
}

static void put_row(struct kl_terminal *page, const char *setting, const char *peak,
                    const char *change, const char *allocs, const char *retries,
                    const char *outcome_text)
{
    if (strlen(setting) > SETTING_COLUMNS) {
        kl_terminal_item(page, setting);
        setting = "";
    }
    kl_terminal_line(page, kl_format(page->arena, "  %-*s%10s%7s%8s%8s%s%s", SETTING_COLUMNS,
                                     setting, peak, change, allocs, retries,
                                     *outcome_text ? "  " : "", outcome_text));
}

static bool is_as_recorded(const struct kl_scenario *scenario)
{
    return scenario->prediction.is_recorded && !scenario->change.text;
}

static void put_scenario(struct kl_terminal *page, const struct kl_whatif_answer *answer,
                         const struct kl_scenario *scenario)
{
    const struct kl_prediction *prediction = &scenario->prediction;
    const struct kl_outcome *outcome = &prediction->outcome;
    double share = (double)scenario->change_bytes /
                   (double)(answer->recorded_peak_bytes ? answer->recorded_peak_bytes : 1);
    const char *outcome_text = prediction->ruled_out ? "ruled out" : "";
    put_row(page,
            kl_format(page->arena, "%s%s", kl_scenario_name(page->arena, scenario),
                      is_as_recorded(scenario) ? " (as recorded)" : ""),
            outcome->fails_anew ? "" : kl_bytes(outcome->peak_reserved_bytes).text,
            outcome->fails_anew || !scenario->change_bytes
                ? ""
                : kl_format(page->arena, "%+.0f%%", 100 * share),
            kl_number((double)outcome->driver_allocs).text,
            kl_number((double)outcome->retries).text,
            outcome->failed_allocs ? "runs out" : outcome_text);
}

/* The best few, the job's own, and the worst, which is often the usual advice. */
static bool is_shown(const struct kl_whatif_answer *answer, size_t index, bool everything)
{
    return everything || index + 2 < SHOWN_SCENARIOS || index == answer->headline ||
           index + 1 == answer->scenarios.count ||
           answer->scenarios.item[index].prediction.is_recorded;
}

static void put_table(struct kl_terminal *page, const struct kl_whatif_answer *answer,
                      bool everything)
{
    size_t hidden = 0;
    bool has_recorded = false;
    kl_terminal_line(page, "");
    put_row(page, "Settings", "peak", "", "mallocs", "retries", "");
    for (size_t index = 0; index < answer->scenarios.count; index++) {
        has_recorded |= is_as_recorded(&answer->scenarios.item[index]);
        if (is_shown(answer, index, everything))
            put_scenario(page, answer, &answer->scenarios.item[index]);
        else
            hidden++;
    }
    struct kl_scenario recorded = {
        .prediction = {answer->recorded_text, .is_recorded = true, .outcome = answer->baseline}};
    if (!has_recorded)
        put_scenario(page, answer, &recorded);
    if (hidden)
        kl_terminal_line(page, kl_format(page->arena, "  %zu more with --all", hidden));
}

static void put_all(struct kl_terminal *page, const char *label, const kl_sentences *sentences)
{
    for (size_t index = 0; index < sentences->count; index++)
        kl_terminal_paragraph(page, index ? "" : label, KL_TERMINAL_MARGIN, sentences->item[index]);
}

static void put_answer(struct kl_terminal *page, const struct kl_whatif_answer *answer,
                       bool is_alone, bool everything)
{
    const struct kl_scenario *headline = &answer->scenarios.item[answer->headline];
    const struct kl_prediction *chosen = &headline->prediction;
    kl_terminal_paragraph(
        page, "", 0,
        is_alone ? answer->verdict
                 : kl_format(page->arena, "%s: %s", whose(page->arena, answer), answer->verdict));
    put_table(page, answer, everything);
    kl_terminal_line(page, "");
    put_all(page, "Note", &headline->remarks);
    for (size_t index = 0; index < answer->scenarios.count; index++) {
        const struct kl_scenario *other = &answer->scenarios.item[index];
        bool explains_ranking = other->prediction.ruled_out && !index;
        if (other != headline && other->remarks.count && (answer->was_asked || explains_ranking))
            kl_terminal_paragraph(page, "Note", KL_TERMINAL_MARGIN,
                                  kl_format(page->arena, "%s: %s",
                                            kl_conf_name(other->prediction.text),
                                            other->remarks.item[0]));
    }
    if (headline->change.text)
        kl_terminal_paragraph(
            page, "Confidence", KL_TERMINAL_MARGIN,
            kl_format(page->arena, "%s. %s", headline->change.confidence, headline->change.basis));
    kl_terminal_paragraph(page, "Accuracy", KL_TERMINAL_MARGIN, answer->accuracy);
    put_all(page, "Limits", &answer->caveats);
    if (!answer->was_asked && !chosen->is_recorded && !chosen->outcome.failed_allocs)
        kl_terminal_next(page,
                         kl_format(page->arena, "export PYTORCH_CUDA_ALLOC_CONF=%s",
                                   *chosen->text ? kl_shell_word(page->arena, chosen->text) : ""));
}

void kl_render_whatif_text(FILE *out, struct kl_whatif_answers *answers, bool everything)
{
    struct kl_terminal page = kl_terminal_on(out, &answers->arena);
    size_t count = answers->list.count;
    put_answer(&page, answers->list.item, count == 1, everything);
    for (size_t index = 1; index < count && (everything || index < SHOWN_DEVICES); index++) {
        const struct kl_whatif_answer *answer = &answers->list.item[index];
        kl_terminal_line(&page, "");
        if (everything)
            put_answer(&page, answer, false, true);
        else
            kl_terminal_paragraph(
                &page, "", 0,
                kl_format(page.arena, "%s: %s", whose(page.arena, answer), answer->verdict));
    }
    if (!everything && count > SHOWN_DEVICES)
        kl_terminal_line(&page,
                         kl_format(page.arena, "%zu more with --all.", count - SHOWN_DEVICES));
}
