/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/json.h"
#include "decoder/render/render.h"
#include "decoder/render/text/whatif.h"

static void put_sentences(yajl_gen json, const char *key, const kl_sentences *sentences)
{
    kl_json_begin_array(json, key);
    for (size_t index = 0; index < sentences->count; index++)
        kl_json_text(json, NULL, sentences->item[index]);
    yajl_gen_array_close(json);
}

static void put_scenario(yajl_gen json, const struct kl_scenario *scenario)
{
    const struct kl_prediction *prediction = &scenario->prediction;
    const struct kl_outcome *outcome = &prediction->outcome;
    double peak = (double)outcome->peak_reserved_bytes;
    double other = (double)prediction->other_way.peak_reserved_bytes;
    kl_json_text(json, "conf", prediction->text);
    kl_json_count(json, "peak_reserved_bytes", outcome->peak_reserved_bytes);
    kl_json_flag(json, "oom", outcome->refusals != 0);
    kl_json_number(json, "change_bytes", (double)scenario->change_bytes);
    kl_json_number(json, "least_peak_bytes", fmin(peak, other));
    kl_json_number(json, "most_peak_bytes", fmax(peak, other));
    kl_json_number(json, "memory_limit_bytes",
                   outcome->limit_bytes == UINT64_MAX ? NAN : (double)outcome->limit_bytes);
    kl_json_count(json, "driver_allocs", outcome->driver_allocs);
    kl_json_count(json, "driver_frees", outcome->driver_frees);
    kl_json_count(json, "retries", outcome->retries);
    kl_json_count(json, "refusals", outcome->refusals);
    kl_json_flag(json, "new_oom", outcome->fails_anew);
    kl_json_number(json, "refused_bytes",
                   outcome->refused_bytes ? (double)outcome->refused_bytes : NAN);
    kl_json_site(json, "refused_site", &scenario->refused_site);
    kl_json_flag(json, "as_recorded", prediction->is_recorded);
    kl_json_text(json, "ruled_out", prediction->ruled_out);
    put_sentences(json, "notes", &scenario->remarks);
}

static void put_baseline(yajl_gen json, const struct kl_forecast *forecast)
{
    const struct kl_outcome *baseline = &forecast->baseline;
    kl_json_begin_object(json, "recorded");
    kl_json_text(json, "conf", forecast->recorded_text);
    kl_json_count(json, "peak_reserved_bytes", forecast->recorded_peak_bytes);
    kl_json_flag(json, "oom", forecast->recorded_refusals != 0);
    kl_json_count(json, "driver_allocs", forecast->recorded_driver_allocs);
    kl_json_count(json, "events", forecast->events);
    kl_json_count(json, "replayed_peak_bytes", baseline->peak_reserved_bytes);
    kl_json_number(json, "error_bytes",
                   (double)baseline->peak_reserved_bytes - (double)forecast->recorded_peak_bytes);
    kl_json_flag(json, "exact", baseline->matches);
    kl_json_number(json, "rebuilt_peak_bytes",
                   forecast->opens_mid_run ? (double)forecast->control.peak_reserved_bytes : NAN);
    yajl_gen_map_close(json);
}

static void put_forecast(yajl_gen json, const struct kl_forecast *forecast)
{
    kl_json_text(json, "verdict", forecast->verdict);
    put_scenario(json, &forecast->scenarios.item[forecast->headline]);
    kl_json_text(json, "path", forecast->path);
    kl_json_number(json, "pid", forecast->pid < 0 ? NAN : (double)forecast->pid);
    kl_json_number(json, "rank", forecast->rank < 0 ? NAN : (double)forecast->rank);
    kl_json_count(json, "device", forecast->device);
    kl_json_text(json, "pytorch", forecast->torch_version);
    put_baseline(json, forecast);
    put_sentences(json, "limits", &forecast->caveats);
    kl_json_begin_array(json, "settings");
    for (size_t index = 0; index < forecast->scenarios.count; index++) {
        kl_json_begin_object(json, NULL);
        put_scenario(json, &forecast->scenarios.item[index]);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_render_forecast_json(FILE *out, const struct kl_forecasts *forecasts)
{
    yajl_gen json = kl_json_open(out, true);
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "schema", KL_JSON_SCHEMA);
    put_forecast(json, forecasts->list.item);
    kl_json_begin_array(json, "others");
    for (size_t index = 1; index < forecasts->list.count; index++) {
        kl_json_begin_object(json, NULL);
        put_forecast(json, &forecasts->list.item[index]);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    kl_json_unread(json, forecasts->unread.item, forecasts->unread.count);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}
