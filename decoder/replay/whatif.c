#include "decoder/replay/whatif.h"

#include "decoder/base/parallel.h"
#include "decoder/replay/allocator.h"

enum {
    TRUSTED_PART = 100, /* of the peak, by which the baseline may be off */
    MAX_THREADS = 8,    /* the recorded job may be running on the other cores */
};

const char *kl_why_no_replay(const struct kl_trace *trace, const struct kl_device_memory *memory)
{
    if (!kl_has(trace, KL_ALLOCATOR_EVENTS))
        return kl_lack_of(&trace->source, KL_ALLOCATOR_EVENTS).reason;
    if (kl_bypasses_cache(&trace->names))
        return "this allocator backend does not show its segments; use backend:native to see them";
    if (memory->cache.reports_only)
        return "this PyTorch build does not show its segments; a stock wheel of 2.2 or later does";
    if (memory->script.requests)
        return NULL;
    if (kl_has(trace, KL_FINAL_SEGMENTS))
        return "the file has no allocator events; call torch.cuda.memory._record_memory_history() "
               "before the code that you want recorded";
    if (memory->cache.was_ever_invalid)
        return "allocator events are missing; record again, with a larger KERNALIN_RING_SIZE if "
               "they were lost";
    return memory->script.has_begun
               ? "the job allocated nothing in the part of the run that the trace holds"
               : "the job did not use PyTorch's caching allocator";
}

/* The segments show whether expandable_segments took effect, whatever the settings say. */
static void check_expandable(struct kl_whatif *whatif)
{
    const struct kl_replay_script *script = &whatif->memory->script;
    bool was_asked = script->conf.expandable;
    if (!script->changes_settings && script->peak_reserved_bytes && script->pools.count == 1)
        whatif->recorded_conf.expandable = whatif->memory->cache.expandable;
    if (whatif->trace->ran_on_windows)
        whatif->why_no_expandable = "PyTorch does not support this setting on Windows";
    else if (was_asked && !whatif->recorded_conf.expandable)
        whatif->why_no_expandable = "already set, but ignored by this PyTorch build";
    else if (whatif->memory->process->uses_legacy_ipc && !was_asked)
        whatif->why_no_expandable =
            "this job shares memory through CUDA IPC, which this setting can break";
    else if (kl_fact(&whatif->trace->names, KL_FACT_MEMORY_SAVER) && !was_asked)
        whatif->why_no_expandable = "torch_memory_saver rejects this setting";
}

static void try_baseline(struct kl_whatif *whatif, unsigned release, uint64_t limit_bytes)
{
    struct kl_trial trial = {release, &whatif->recorded_conf, .limit_bytes = limit_bytes};
    if (whatif->baseline.matches)
        return;
    struct kl_outcome outcome = kl_replay(whatif->trace, whatif->memory, &trial);
    if (!whatif->release || outcome.matches ||
        outcome.matched_requests > whatif->baseline.matched_requests) {
        whatif->release = release;
        whatif->baseline = outcome;
    }
}

/* A snapshot names neither its release nor its limit, so whichever reproduces its events is
 * taken. */
static void find_baseline(struct kl_whatif *whatif)
{
    static const unsigned policies[] = {211, 213, 207, 204, 212};
    unsigned likely = whatif->memory->process->release ? whatif->memory->process->release
                                                       : whatif->trace->likely_release;
    for (size_t index = !likely;
         index <= (whatif->memory->process->release ? 0 : KL_COUNT(policies)); index++) {
        unsigned release = index ? policies[index - 1] : likely;
        try_baseline(whatif, release, 0);
        if (!kl_has(whatif->trace, KL_MEMORY_LIMIT) && whatif->limit_bytes)
            try_baseline(whatif, release, whatif->limit_bytes);
    }
}

static struct kl_trial trial_for(const struct kl_whatif *whatif, const struct kl_conf *conf)
{
    return (struct kl_trial){whatif->release, conf, .limit_bytes = whatif->limit_bytes,
                             .is_rebuilt = whatif->opens_mid_run};
}

void kl_whatif_begin(struct kl_whatif *whatif)
{
    const struct kl_replay_script *script = &whatif->memory->script;
    const char *text = kl_string(&whatif->trace->names, script->settings);
    whatif->recorded_text = kl_keep(whatif->arena, text ? text : "");
    whatif->recorded_conf = script->conf;
    whatif->opens_mid_run = script->initial_segments.count != 0;
    check_expandable(whatif);
    find_baseline(whatif);
    uint64_t recorded = script->peak_reserved_bytes;
    uint64_t replayed = whatif->baseline.peak_reserved_bytes;
    whatif->is_trusted = !whatif->baseline.fails_anew &&
                         whatif->baseline.failed_allocs == script->failed_allocs &&
                         (replayed > recorded ? replayed - recorded : recorded - replayed) <=
                             recorded / TRUSTED_PART;
    whatif->control = whatif->opens_mid_run || whatif->limit_bytes
                          ? kl_replay_with_changes(whatif, 0)
                          : whatif->baseline;
}

static bool lay_out_alike(const struct kl_conf *one, const struct kl_conf *other)
{
    return one->expandable == other->expandable && one->max_split_bytes == other->max_split_bytes &&
           one->large_segment_bytes == other->large_segment_bytes &&
           (one->oversize_slack_bytes == other->oversize_slack_bytes ||
            one->max_split_bytes == KL_NO_MAX_SPLIT) &&
           one->collection_threshold == other->collection_threshold &&
           one->memory_fraction == other->memory_fraction &&
           memcmp(one->divisions, other->divisions, sizeof one->divisions) == 0;
}

const char *kl_prepare(const struct kl_whatif *whatif, const char *text,
                       struct kl_prediction *prediction)
{
    *prediction = (struct kl_prediction){.text = text, .conf = kl_default_conf()};
    const char *error = kl_conf_apply(&prediction->conf, text, whatif->memory->process->release,
                                      false, whatif->arena);
    if (!error && prediction->conf.async_backend)
        error = "backend:cudaMallocAsync uses the driver's own memory pools, which cannot be "
                "replayed; rerun the job to try that backend";
    prediction->is_recorded = lay_out_alike(&prediction->conf, &whatif->recorded_conf);
    prediction->ruled_out = prediction->conf.expandable ? whatif->why_no_expandable : NULL;
    return error;
}

struct batch {
    const struct kl_whatif *whatif;
    struct kl_prediction *predictions;
};

/* The recorded settings need no rebuilding, unless the initial state is over the limit. */
static struct kl_trial trial_of(const struct kl_whatif *whatif,
                                const struct kl_prediction *prediction)
{
    struct kl_trial trial = trial_for(whatif, &prediction->conf);
    if (prediction->is_recorded &&
        (!whatif->limit_bytes || whatif->limit_bytes >= whatif->baseline.peak_reserved_bytes))
        trial.is_rebuilt = false;
    return trial;
}

/* max_split_size_mb does nothing while every block is below it. */
static bool is_as_control(const struct kl_whatif *whatif, struct kl_conf conf)
{
    uint64_t largest = whatif->control.largest_block_bytes;
    if (whatif->memory->script.changes_settings || conf.max_split_bytes <= largest)
        return false;
    conf.max_split_bytes = KL_NO_MAX_SPLIT;
    return lay_out_alike(&conf, &whatif->recorded_conf);
}

static void predict_one(void *context, size_t index)
{
    const struct batch *batch = context;
    const struct kl_whatif *whatif = batch->whatif;
    struct kl_prediction *prediction = &batch->predictions[index];
    struct kl_trial trial = trial_of(whatif, prediction);
    if (prediction->is_recorded && !whatif->limit_bytes)
        prediction->outcome = whatif->baseline;
    else if (!prediction->is_recorded && is_as_control(whatif, prediction->conf))
        prediction->outcome = whatif->control;
    else
        prediction->outcome = kl_replay(whatif->trace, whatif->memory, &trial);
    prediction->other_way = prediction->outcome;
}

void kl_predict(const struct kl_whatif *whatif, struct kl_prediction *predictions, size_t count)
{
    kl_parallel_for(count, MAX_THREADS, predict_one, &(struct batch){whatif, predictions});
}

void kl_try_other_placement(const struct kl_whatif *whatif, struct kl_prediction *prediction)
{
    struct kl_trial trial = trial_of(whatif, prediction);
    trial.places_other_way = true;
    if (!prediction->outcome.matches && !prediction->conf.expandable &&
        kl_policy_of(whatif->release).ties == KL_TIES_BY_ADDRESS)
        prediction->other_way = kl_replay(whatif->trace, whatif->memory, &trial);
}

void kl_trace_curve(const struct kl_whatif *whatif, const struct kl_prediction *prediction,
                    const struct kl_curve *curve)
{
    struct kl_trial trial = trial_of(whatif, prediction);
    trial.curve = curve;
    kl_replay(whatif->trace, whatif->memory, &trial);
}

struct kl_outcome kl_replay_with_changes(const struct kl_whatif *whatif, unsigned suppositions)
{
    struct kl_trial trial = trial_for(whatif, &whatif->recorded_conf);
    trial.suppositions = suppositions;
    return kl_replay(whatif->trace, whatif->memory, &trial);
}

uint64_t kl_saved_bytes(const struct kl_whatif *whatif, const struct kl_outcome *outcome)
{
    uint64_t before = whatif->control.peak_reserved_bytes;
    if (before > whatif->memory->script.peak_reserved_bytes)
        before = whatif->memory->script.peak_reserved_bytes;
    return !outcome->fails_anew && outcome->peak_reserved_bytes < before
               ? before - outcome->peak_reserved_bytes
               : 0;
}
