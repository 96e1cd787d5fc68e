#include "decoder/render/text/whatif.h"
#include "decoder/render/safe_text.h"
#include "decoder/render/text/terminal.h"

enum {
    SHOWN_SCENARIOS = 8,
    SHOWN_DEVICES = 4,
    SETTING_COLUMNS = 52,
};

static const char *whose(struct kl_arena *arena, const struct kl_forecast *forecast)
{
    if (forecast->rank >= 0)
        return kl_format(arena, "Rank %d, GPU %u", forecast->rank, forecast->device);
    if (forecast->pid >= 0)
        return kl_format(arena, "Process %lld, GPU %u", (long long)forecast->pid, forecast->device);
    return kl_format(arena, "%s, GPU %u", forecast->path, forecast->device);
}

static void put_row(struct kl_page *page, const char *setting, const char *peak, const char *change,
                    const char *allocs, const char *retries, const char *fate)
{
    if (strlen(setting) > SETTING_COLUMNS) {
        kl_page_item(page, setting);
        setting = "";
    }
    kl_page_line(page, kl_format(page->arena, "  %-*s%10s%7s%8s%8s%s%s", SETTING_COLUMNS, setting,
                                 peak, change, allocs, retries, *fate ? "  " : "", fate));
}

static void put_scenario(struct kl_page *page, const struct kl_forecast *forecast,
                         const struct kl_scenario *scenario)
{
    const struct kl_prediction *prediction = &scenario->prediction;
    const struct kl_outcome *outcome = &prediction->outcome;
    double share = (double)scenario->change_bytes /
                   (double)(forecast->recorded_peak_bytes ? forecast->recorded_peak_bytes : 1);
    const char *fate = prediction->ruled_out ? "ruled out" : "";
    put_row(page,
            kl_format(page->arena, "%s%s", kl_conf_name(prediction->text),
                      prediction->is_recorded ? " (as recorded)" : ""),
            outcome->fails_anew ? "" : kl_bytes(outcome->peak_reserved_bytes).text,
            outcome->fails_anew || !scenario->change_bytes
                ? ""
                : kl_format(page->arena, "%+.0f%%", 100 * share),
            kl_number((double)outcome->driver_allocs).text,
            kl_number((double)outcome->retries).text, outcome->refusals ? "runs out" : fate);
}

/* The best few, the job's own, and the worst, which is often the usual advice. */
static bool is_shown(const struct kl_forecast *forecast, size_t index, bool everything)
{
    return everything || index + 2 < SHOWN_SCENARIOS || index == forecast->headline ||
           index + 1 == forecast->scenarios.count ||
           forecast->scenarios.item[index].prediction.is_recorded;
}

static void put_table(struct kl_page *page, const struct kl_forecast *forecast, bool everything)
{
    size_t hidden = 0;
    bool has_recorded = false;
    kl_page_line(page, "");
    put_row(page, "Settings", "peak", "", "mallocs", "retries", "");
    for (size_t index = 0; index < forecast->scenarios.count; index++) {
        has_recorded |= forecast->scenarios.item[index].prediction.is_recorded;
        if (is_shown(forecast, index, everything))
            put_scenario(page, forecast, &forecast->scenarios.item[index]);
        else
            hidden++;
    }
    struct kl_scenario recorded = {.prediction = {forecast->recorded_text, .is_recorded = true,
                                                  .outcome = forecast->baseline}};
    if (!has_recorded)
        put_scenario(page, forecast, &recorded);
    if (hidden)
        kl_page_line(page, kl_format(page->arena, "  %zu more with --all", hidden));
}

static void put_all(struct kl_page *page, const char *label, const kl_sentences *sentences)
{
    for (size_t index = 0; index < sentences->count; index++)
        kl_page_paragraph(page, index ? "" : label, KL_PAGE_MARGIN, sentences->item[index]);
}

static void put_forecast(struct kl_page *page, const struct kl_forecast *forecast, bool is_alone,
                         bool everything)
{
    const struct kl_scenario *headline = &forecast->scenarios.item[forecast->headline];
    const struct kl_prediction *chosen = &headline->prediction;
    kl_page_paragraph(page, "", 0,
                      is_alone ? forecast->verdict
                               : kl_format(page->arena, "%s: %s", whose(page->arena, forecast),
                                           forecast->verdict));
    put_table(page, forecast, everything);
    kl_page_line(page, "");
    put_all(page, "Note", &headline->remarks);
    for (size_t index = 0; index < forecast->scenarios.count; index++) {
        const struct kl_scenario *other = &forecast->scenarios.item[index];
        bool explains_ranking = other->prediction.ruled_out && !index;
        if (other != headline && other->remarks.count && (forecast->was_asked || explains_ranking))
            kl_page_paragraph(page, "Note", KL_PAGE_MARGIN,
                              kl_format(page->arena, "%s: %s", kl_conf_name(other->prediction.text),
                                        other->remarks.item[0]));
    }
    kl_page_paragraph(page, "Accuracy", KL_PAGE_MARGIN, forecast->accuracy);
    put_all(page, "Limits", &forecast->caveats);
    if (!forecast->was_asked && !chosen->is_recorded && !chosen->outcome.refusals)
        kl_page_next(page,
                     kl_format(page->arena, "export PYTORCH_CUDA_ALLOC_CONF=%s",
                               *chosen->text ? kl_shell_word(page->arena, chosen->text) : ""));
}

void kl_render_forecast_text(FILE *out, struct kl_forecasts *forecasts, bool everything)
{
    struct kl_page page = kl_page_on(out, &forecasts->arena);
    size_t count = forecasts->list.count;
    put_forecast(&page, forecasts->list.item, count == 1, everything);
    for (size_t index = 1; index < count && (everything || index < SHOWN_DEVICES); index++) {
        const struct kl_forecast *forecast = &forecasts->list.item[index];
        kl_page_line(&page, "");
        if (everything)
            put_forecast(&page, forecast, false, true);
        else
            kl_page_paragraph(
                &page, "", 0,
                kl_format(page.arena, "%s: %s", whose(page.arena, forecast), forecast->verdict));
    }
    if (!everything && count > SHOWN_DEVICES)
        kl_page_line(&page, kl_format(page.arena, "%zu more with --all.", count - SHOWN_DEVICES));
}
