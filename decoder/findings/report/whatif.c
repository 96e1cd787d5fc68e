#include "decoder/findings/report/whatif.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "decoder/findings/wording.h"
#include "decoder/model/loaded_trace.h"

const char *kl_conf_name(const char *text)
{
    return *text ? text : "PyTorch's defaults";
}

const char *kl_scenario_name(struct kl_arena *arena, const struct kl_scenario *scenario)
{
    const char *conf = kl_conf_name(scenario->prediction.text);
    if (!scenario->change.text)
        return conf;
    return scenario->prediction.is_recorded
               ? scenario->change.text
               : kl_format(arena, "%s and %s", scenario->change.text, conf);
}

static void say(kl_sentences *sentences, bool applies, const char *sentence)
{
    if (applies)
        *KL_PUSH(sentences) = sentence;
}

static bool rounds_up(const struct kl_conf *conf)
{
    for (unsigned range = 0; range < KL_DIVISION_RANGES; range++) {
        if (conf->divisions[range] > 1)
            return true;
    }
    return false;
}

static void remark_on(const struct kl_whatif *whatif, struct kl_scenario *scenario)
{
    const struct kl_prediction *prediction = &scenario->prediction;
    const struct kl_conf *conf = &prediction->conf;
    const struct kl_outcome *outcome = &prediction->outcome;
    struct kl_arena *arena = whatif->arena;
    kl_sentences *remarks = &scenario->remarks;
    bool collects = conf->collection_threshold > 0;
    bool limits_splits = conf->max_split_bytes != KL_NO_MAX_SPLIT;
    say(remarks, collects && !outcome->has_cap,
        !kl_has(whatif->trace, KL_MEMORY_LIMIT)
            ? "garbage_collection_threshold does nothing without a memory fraction, which this "
              "file does not record; give the cap with --memory-limit."
            : "garbage_collection_threshold does nothing without a memory fraction, and this job "
              "sets none; call torch.cuda.set_per_process_memory_fraction() too.");
    say(remarks, collects && outcome->has_cap && conf->expandable,
        "garbage_collection_threshold does nothing with expandable segments, which are never "
        "collected.");
    say(remarks, collects && whatif->limit_bytes && !conf->expandable,
        "garbage_collection_threshold works only if the limit is set as a memory fraction.");
    say(remarks, conf->sets_slack && !limits_splits,
        "max_non_split_rounding_mb does nothing without max_split_size_mb.");
    say(remarks, strstr(prediction->text, "roundup_power2_divisions") && !rounds_up(conf),
        "roundup_power2_divisions does nothing with one division; it takes 2 or more.");
    if (conf->idle_key)
        say(remarks, true,
            kl_format(arena, "%s does nothing to the layout of GPU memory.", conf->idle_key));
    if (conf->unmodelled_key)
        say(remarks, true, kl_format(arena, "%s is not replayed.", conf->unmodelled_key));
    say(remarks,
        !remarks->count && !prediction->is_recorded && outcome->digest == whatif->control.digest,
        "This setting does nothing in this job: every block gets the same address as before.");
    say(remarks, limits_splits && conf->expandable,
        "max_split_size_mb also applies to expandable segments, and can undo what they save.");
    if (prediction->ruled_out)
        say(remarks, true,
            kl_format(arena, "Do not use expandable_segments: %s.", prediction->ruled_out));
    if (prediction->other_way.peak_reserved_bytes != outcome->peak_reserved_bytes ||
        !prediction->other_way.failed_allocs != !outcome->failed_allocs)
        say(remarks, true,
            kl_format(
                arena, "If the driver hands out addresses in the other order, the peak is %s%s.",
                kl_bytes(prediction->other_way.peak_reserved_bytes).text,
                !prediction->other_way.failed_allocs == !outcome->failed_allocs
                    ? ""
                    : (outcome->failed_allocs ? " and the job fits" : " and the job runs out")));
}

static const char *outcome_text_of(const struct kl_whatif *whatif,
                                   const struct kl_scenario *scenario)
{
    const struct kl_outcome *outcome = &scenario->prediction.outcome;
    if (outcome->fails_anew && !outcome->failed_bytes)
        return "runs out of memory before the trace's window opens";
    if (outcome->failed_allocs)
        return kl_format(whatif->arena, "%sruns out of memory when it tries to allocate %s at %s",
                         outcome->fails_anew ? "" : "still ", kl_bytes(outcome->failed_bytes).text,
                         kl_site_text(whatif->arena, &scenario->failed_site));
    if (whatif->memory->script.failed_allocs && outcome->limit_bytes != UINT64_MAX &&
        !scenario->change.text)
        return kl_format(whatif->arena, "gets past the failed allocation, with %s to spare",
                         kl_bytes(outcome->spare_bytes).text);
    if (outcome->limit_bytes == UINT64_MAX)
        return "reaches no known limit";
    return kl_format(whatif->arena, "fits in %s", kl_bytes(outcome->limit_bytes).text);
}

static const char *accuracy_of(const struct kl_whatif *whatif)
{
    const struct kl_replay_script *script = &whatif->memory->script;
    const struct kl_outcome *baseline = &whatif->baseline;
    double recorded = (double)script->peak_reserved_bytes;
    if (baseline->matches)
        return kl_format(
            whatif->arena,
            "Replaying the recorded settings gives the same peak, and the same address "
            "for all %s allocations: error 0.",
            kl_number((double)script->requests).text);
    return kl_format(
        whatif->arena,
        "Replaying the recorded settings gives %s for the recorded %s: error %+.2f%%. "
        "Addresses agree for the first %s of %s allocations.%s",
        kl_bytes(baseline->peak_reserved_bytes).text, kl_bytes(script->peak_reserved_bytes).text,
        recorded > 0 ? 100 * ((double)baseline->peak_reserved_bytes / recorded - 1) : 0,
        kl_number((double)baseline->matched_requests).text,
        kl_number((double)script->requests).text,
        whatif->is_trusted ? "" : " Do not rely on these predictions.");
}

static void add_limit_caveat(const struct kl_whatif *whatif, kl_sentences *caveats)
{
    const struct kl_device_memory *memory = whatif->memory;
    const struct kl_replay_script *script = &memory->script;
    if (whatif->limit_bytes) {
        say(caveats, true,
            "The limit is on what PyTorch reserves, as a memory fraction is. The GPU also needs "
            "room for the CUDA context and other libraries.");
    } else if (!memory->total_bytes && !script->first_ceiling_bytes) {
        say(caveats, true,
            script->met_limit
                ? "The job hit a limit that this file does not record, so the recorded peak is "
                  "used as the limit. Give the real one with --memory-limit."
                : "This file records neither the GPU's size nor a memory fraction, so nothing "
                  "here can run out. Give a limit with --memory-limit.");
    } else if (!script->first_ceiling_bytes && !whatif->control.has_cap) {
        say(caveats, true,
            "No NVML sample shows what else was on the GPU, so all of its memory is taken as "
            "available.");
    }
}

static void add_caveats(const struct kl_whatif *whatif, bool is_changed, kl_sentences *caveats)
{
    const struct kl_replay_script *script = &whatif->memory->script;
    say(caveats, script->last_failed && !is_changed,
        "The trace ends at the failure. A fit proves only that this allocation would have "
        "succeeded, not that the rest of the job fits.");
    say(caveats, script->failed_allocs && !script->last_failed,
        "The job caught an OOM error and continued. Had that allocation succeeded, the job would "
        "have continued differently.");
    if (whatif->opens_mid_run)
        say(caveats, true,
            kl_format(whatif->arena,
                      "The file starts mid-run, so other settings start from what is known of the "
                      "past: their peaks can be 10%% off or more, and their mallocs include "
                      "refilling the cache. Started that way, the recorded ones give %s.",
                      kl_bytes(whatif->control.peak_reserved_bytes).text));
    add_limit_caveat(whatif, caveats);
    say(caveats, script->is_cut_short, "Allocator events are missing, and the replay stops there.");
    say(caveats, script->changes_settings,
        "The program changes the settings as it runs, and does so in each replay too.");
    say(caveats, script->forced_frees,
        "Some frees completed only because an allocation retry waited for them. When they would "
        "have completed otherwise is unknown.");
    say(caveats, !kl_has(whatif->trace, KL_ALLOCATOR_SETTINGS),
        "This file does not record the allocator settings, so they are inferred from its "
        "segments.");
    say(caveats, whatif->memory->process->release > KL_NEWEST_RELEASE,
        "This PyTorch is newer than any that the replay has been checked against.");
}

static const char *describe(const struct kl_whatif *whatif, const struct kl_scenario *scenario)
{
    const struct kl_outcome *outcome = &scenario->prediction.outcome;
    uint64_t recorded = whatif->memory->script.peak_reserved_bytes;
    uint64_t change = (uint64_t)llabs(scenario->change_bytes);
    const char *name = kl_scenario_name(whatif->arena, scenario);
    if (outcome->failed_allocs)
        return kl_format(whatif->arena, "With %s, the job %s.", name, scenario->outcome_text);
    const char *compared =
        change ? kl_format(whatif->arena, "%s (%s) %s than recorded", kl_bytes(change).text,
                           kl_percent((double)change / (double)(recorded ? recorded : 1)).text,
                           scenario->change_bytes < 0 ? "less" : "more")
               : "as recorded";
    if (outcome->limit_bytes == UINT64_MAX)
        return kl_format(whatif->arena, "With %s, the job reserves %s at its peak, %s.", name,
                         kl_bytes(outcome->peak_reserved_bytes).text, compared);
    return kl_format(whatif->arena, "With %s, the job reserves %s at its peak, %s, and %s.", name,
                     kl_bytes(outcome->peak_reserved_bytes).text, compared, scenario->outcome_text);
}

static void add_scenario(struct kl_whatif_answer *answer, const struct kl_whatif *whatif,
                         struct kl_scenario added, struct kl_sites *sites)
{
    struct kl_scenario *scenario = KL_PUSH(&answer->scenarios);
    const struct kl_outcome *outcome = &added.prediction.outcome;
    *scenario = added;
    scenario->change_bytes = (int64_t)(outcome->peak_reserved_bytes - answer->recorded_peak_bytes);
    scenario->failed_site = kl_site_of(sites, outcome->failed_stack);
    scenario->outcome_text = outcome_text_of(whatif, scenario);
    remark_on(whatif, scenario);
}

static void add_scenarios(struct kl_whatif_answer *answer, const struct kl_whatif *whatif,
                          const struct kl_ranking *ranking, struct kl_sites *sites)
{
    for (size_t index = 0; index < ranking->count; index++)
        add_scenario(answer, whatif, (struct kl_scenario){.prediction = ranking->item[index]},
                     sites);
}

static void search(struct kl_whatif_answer *answer, const struct kl_whatif *whatif,
                   struct kl_sites *sites)
{
    struct kl_ranking ranking = kl_search_confs(whatif, false);
    const struct kl_prediction *best = kl_best_change(whatif, &ranking);
    add_scenarios(answer, whatif, &ranking, sites);
    assert(answer->scenarios.item); /* the recorded settings are always among them */
    while (best ? &ranking.item[answer->headline] != best
                : !ranking.item[answer->headline].is_recorded)
        answer->headline++;
    answer->verdict = kl_format(whatif->arena, "%s %s",
                                describe(whatif, &answer->scenarios.item[answer->headline]),
                                best ? "That is the best of the settings tried."
                                     : "No other setting that this job can use does better.");
}

static const char *answer_question(struct kl_whatif_answer *answer, const struct kl_whatif *whatif,
                                   const struct kl_question *question, struct kl_sites *sites)
{
    struct kl_ranking asked = {
        kl_arena_new(whatif->arena, question->conf_count * sizeof *asked.item),
        question->conf_count};
    for (size_t index = 0; index < asked.count; index++) {
        const char *mistake = kl_prepare(whatif, question->confs[index], &asked.item[index]);
        if (mistake)
            return mistake;
    }
    kl_predict(whatif, asked.item, asked.count);
    for (size_t index = 0; index < asked.count; index++)
        kl_try_other_placement(whatif, &asked.item[index]);
    add_scenarios(answer, whatif, &asked, sites);
    if (answer->scenarios.item)
        answer->verdict = describe(whatif, answer->scenarios.item);
    return NULL;
}

static const char *describe_change(const struct kl_whatif *whatif,
                                   const struct kl_scenario *scenario)
{
    const struct kl_change_answer *change = &scenario->change;
    const char *largest = "";
    if (change->largest_batch >= 0)
        largest = change->largest_batch > 0
                      ? kl_format(whatif->arena, "The largest batch that fits is %s. ",
                                  kl_number(change->largest_batch).text)
                      : "No batch fits. ";
    const char *time =
        change->checkpoints ? " The trace has no timed steps, so the added time is unknown." : "";
    if (!isnan(change->added_share))
        time = kl_format(
            whatif->arena,
            " Recomputing adds about %s%s to a step; more if the CPU then holds up the GPU.",
            kl_percent(change->added_share).text,
            isnan(change->added_ns)
                ? ""
                : kl_format(whatif->arena, " (%s)", kl_time(change->added_ns).text));
    return kl_format(whatif->arena, "%s%s Its tensors need %s.%s", largest,
                     describe(whatif, scenario),
                     kl_bytes_clamped(change->peak_requested_bytes).text, time);
}

/* Returns NULL, or why the trace cannot tell. */
static const char *answer_change(struct kl_whatif_answers *answers, const struct kl_whatif *whatif,
                                 const struct kl_question *question, struct kl_loaded_trace *loaded)
{
    struct kl_whatif_answer *answer = &answers->list.item[answers->list.count - 1];
    struct kl_changed_job job = {loaded->model, loaded->model->device[answer->device],
                                 .question = question->change};
    const char *refusal = kl_changed_job_read(&job, whatif);
    for (size_t index = 0; (!index || index < question->conf_count) && !refusal; index++) {
        struct kl_scenario scenario = {
            .prediction = {whatif->recorded_text, whatif->recorded_conf, .is_recorded = true}};
        if (question->conf_count)
            answers->mistake = kl_prepare(whatif, question->confs[index], &scenario.prediction);
        refusal = answers->mistake
                      ? answers->mistake
                      : kl_predict_change(&job, &scenario.prediction, &scenario.change);
        if (!refusal)
            add_scenario(answer, whatif, scenario, &loaded->sites);
    }
    say(&answer->caveats, job.program.is_stretch,
        "The run is long, so only the steps around its peak or before its failure are replayed.");
    kl_changed_job_free(&job);
    if (!refusal)
        answer->verdict = describe_change(whatif, answer->scenarios.item);
    return refusal;
}

static void free_answer(struct kl_whatif_answer *answer)
{
    for (size_t scenario = 0; scenario < answer->scenarios.count; scenario++)
        free((void *)answer->scenarios.item[scenario].remarks.item);
    free(answer->scenarios.item);
    free((void *)answer->caveats.item);
}

/* Returns NULL, or why there is no answer. */
static const char *add_device(struct kl_whatif_answers *answers, const char *path,
                              struct kl_whatif *whatif, const struct kl_question *question,
                              struct kl_loaded_trace *loaded)
{
    bool is_changed = kl_asks_change(&question->change);
    const struct kl_trace *trace = whatif->trace;
    const struct kl_replay_script *script = &whatif->memory->script;
    struct kl_whatif_answer *answer = KL_PUSH(&answers->list);
    kl_whatif_begin(whatif);
    *answer = (struct kl_whatif_answer){
        .path = path,
        .rank = trace->has_header ? trace->identity.rank : -1,
        .pid = trace->has_header ? (int64_t)trace->identity.pid : -1,
        .device = whatif->memory->index,
        .torch_version = kl_keep(whatif->arena, kl_fact(&trace->names, KL_FACT_TORCH_VERSION)),
        .events = script->events,
        .recorded_text = whatif->recorded_text,
        .recorded_peak_bytes = script->peak_reserved_bytes,
        .recorded_driver_allocs = script->driver_allocs,
        .recorded_failed_allocs = script->failed_allocs,
        .baseline = whatif->baseline,
        .control = whatif->control,
        .opens_mid_run = whatif->opens_mid_run,
        .was_asked = question->conf_count || is_changed,
        .accuracy = accuracy_of(whatif),
    };
    add_caveats(whatif, is_changed, &answer->caveats);
    const char *refusal = is_changed ? answer_change(answers, whatif, question, loaded) : NULL;
    if (refusal)
        free_answer(&answers->list.item[--answers->list.count]);
    if (!is_changed && question->conf_count)
        answers->mistake = answer_question(answer, whatif, question, &loaded->sites);
    else if (!is_changed)
        search(answer, whatif, &loaded->sites);
    return refusal;
}

void kl_whatif_answers_add(struct kl_whatif_answers *answers, const char *path,
                           const struct kl_question *question)
{
    size_t before = answers->list.count;
    struct kl_loaded_trace loaded;
    const char *error = kl_load_trace(
        &loaded, path, question->window,
        (struct kl_model_options){.ignores_time = !question->change.checkpoints}, &answers->arena);
    const struct kl_model *model = error ? NULL : loaded.model;
    const char *refusal = NULL;
    for (int index = KL_MAX_DEVICES; model && index-- && !answers->mistake;) {
        if (!model->device[index] || (question->device >= 0 && question->device != index))
            continue;
        struct kl_whatif whatif = {model->trace, model->device[index]->memory, &answers->arena,
                                   .limit_bytes = question->limit_bytes};
        const char *obstacle = kl_why_no_replay(whatif.trace, whatif.memory);
        refusal = obstacle ? refusal : add_device(answers, path, &whatif, question, &loaded);
        if (refusal)
            error = kl_format(&answers->arena, "cannot tell: %s", refusal);
        else if (obstacle)
            error = kl_format(&answers->arena, "cannot be replayed: %s", obstacle);
    }
    if (!error)
        error = question->device < 0 ? "cannot be replayed: it holds no GPU work"
                                     : "has nothing on that GPU; leave --device out";
    if (answers->list.count == before)
        *KL_PUSH(&answers->unread) = (struct kl_unread){path, error};
    if (model)
        kl_unload_trace(&loaded);
}

static int hardest_pressed_first(const void *left, const void *right)
{
    const struct kl_whatif_answer *one = left;
    const struct kl_whatif_answer *other = right;
    const struct kl_outcome *ours = &one->scenarios.item[one->headline].prediction.outcome;
    const struct kl_outcome *theirs = &other->scenarios.item[other->headline].prediction.outcome;
    int order = KL_DESCENDING(ours->failed_allocs != 0, theirs->failed_allocs != 0);
    double our_batch = one->scenarios.item[one->headline].change.largest_batch;
    double their_batch = other->scenarios.item[other->headline].change.largest_batch;
    order = order ? order : KL_DESCENDING(their_batch, our_batch);
    if (!order)
        order = KL_DESCENDING(ours->peak_reserved_bytes, theirs->peak_reserved_bytes);
    return order ? order : KL_DESCENDING(other->device, one->device);
}

void kl_whatif_answers_conclude(struct kl_whatif_answers *answers)
{
    kl_sort(answers->list.item, answers->list.count, sizeof *answers->list.item,
            hardest_pressed_first);
}

void kl_whatif_answers_free(struct kl_whatif_answers *answers)
{
    for (size_t index = 0; index < answers->list.count; index++)
        free_answer(&answers->list.item[index]);
    free(answers->list.item);
    free(answers->unread.item);
    kl_arena_free(&answers->arena);
}
