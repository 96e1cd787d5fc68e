/* The field names are a promise: docs/json.md. */
#include "decoder/render/json/whatif.h"

#include <math.h>

#include "decoder/render/json/report.h"

static void put_sentences(yajl_gen json, const char *key, const kl_sentences *sentences)
{
    kl_json_begin_array(json, key);
    for (size_t index = 0; index < sentences->count; index++)
        kl_json_text(json, NULL, sentences->item[index]);
    yajl_gen_array_close(json);
}

static void put_change(yajl_gen json, const struct kl_change_answer *change)
{
    double known = change->text ? 1 : NAN;
    kl_json_number(json, "batch", known * change->batch);
    kl_json_number(json, "largest_batch", known * change->largest_batch);
    kl_json_flag(json, "checkpointing", change->checkpoints);
    kl_json_number(json, "peak_requested_bytes", known * change->peak_requested_bytes);
    kl_json_number(json, "added_ns", known * change->added_ns);
    kl_json_number(json, "added_share", known * change->added_share);
    kl_json_text(json, "confidence", change->confidence);
    kl_json_text(json, "basis", change->basis);
}

static void put_scenario(yajl_gen json, const struct kl_scenario *scenario)
{
    const struct kl_prediction *prediction = &scenario->prediction;
    const struct kl_outcome *outcome = &prediction->outcome;
    double peak = (double)outcome->peak_reserved_bytes;
    const struct kl_change_answer *change = &scenario->change;
    double other = (double)prediction->other_way.peak_reserved_bytes;
    kl_json_text(json, "conf", prediction->text);
    kl_json_count(json, "peak_reserved_bytes", outcome->peak_reserved_bytes);
    kl_json_flag(json, "oom", outcome->failed_allocs != 0);
    kl_json_number(json, "change_bytes", (double)scenario->change_bytes);
    kl_json_number(json, "least_peak_bytes",
                   change->text ? change->least_peak_bytes : fmin(peak, other));
    kl_json_number(json, "most_peak_bytes",
                   change->text ? change->most_peak_bytes : fmax(peak, other));
    kl_json_number(json, "memory_limit_bytes",
                   outcome->limit_bytes == UINT64_MAX ? NAN : (double)outcome->limit_bytes);
    kl_json_count(json, "driver_allocs", outcome->driver_allocs);
    kl_json_count(json, "driver_frees", outcome->driver_frees);
    kl_json_count(json, "retries", outcome->retries);
    kl_json_count(json, "refusals", outcome->failed_allocs);
    kl_json_flag(json, "new_oom", outcome->fails_anew);
    kl_json_number(json, "refused_bytes",
                   outcome->failed_bytes ? (double)outcome->failed_bytes : NAN);
    kl_json_site(json, "refused_site", &scenario->failed_site);
    kl_json_flag(json, "as_recorded", prediction->is_recorded && !change->text);
    kl_json_text(json, "ruled_out", prediction->ruled_out);
    put_sentences(json, "notes", &scenario->remarks);
    put_change(json, change);
}

static void put_baseline(yajl_gen json, const struct kl_whatif_answer *answer)
{
    const struct kl_outcome *baseline = &answer->baseline;
    kl_json_begin_object(json, "recorded");
    kl_json_text(json, "conf", answer->recorded_text);
    kl_json_count(json, "peak_reserved_bytes", answer->recorded_peak_bytes);
    kl_json_flag(json, "oom", answer->recorded_failed_allocs != 0);
    kl_json_count(json, "driver_allocs", answer->recorded_driver_allocs);
    kl_json_count(json, "events", answer->events);
    kl_json_count(json, "replayed_peak_bytes", baseline->peak_reserved_bytes);
    kl_json_number(json, "error_bytes",
                   (double)baseline->peak_reserved_bytes - (double)answer->recorded_peak_bytes);
    kl_json_flag(json, "exact", baseline->matches);
    kl_json_number(json, "rebuilt_peak_bytes",
                   answer->opens_mid_run ? (double)answer->control.peak_reserved_bytes : NAN);
    yajl_gen_map_close(json);
}

static void put_answer(yajl_gen json, const struct kl_whatif_answer *answer)
{
    kl_json_text(json, "verdict", answer->verdict);
    put_scenario(json, &answer->scenarios.item[answer->headline]);
    kl_json_text(json, "path", answer->path);
    kl_json_number(json, "pid", answer->pid < 0 ? NAN : (double)answer->pid);
    kl_json_number(json, "rank", answer->rank < 0 ? NAN : (double)answer->rank);
    kl_json_count(json, "device", answer->device);
    kl_json_text(json, "pytorch", answer->torch_version);
    put_baseline(json, answer);
    put_sentences(json, "limits", &answer->caveats);
    kl_json_begin_array(json, "settings");
    for (size_t index = 0; index < answer->scenarios.count; index++) {
        kl_json_begin_object(json, NULL);
        put_scenario(json, &answer->scenarios.item[index]);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_render_whatif_json(FILE *out, const struct kl_whatif_answers *answers)
{
    yajl_gen json = kl_json_open(out, true);
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "schema", KL_JSON_SCHEMA);
    put_answer(json, answers->list.item);
    kl_json_begin_array(json, "others");
    for (size_t index = 1; index < answers->list.count; index++) {
        kl_json_begin_object(json, NULL);
        put_answer(json, &answers->list.item[index]);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    kl_json_unread(json, answers->unread.item, answers->unread.count);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}
