#include "decoder/replay/conf_search.h"

#include <string.h>

enum {
    /* A setting must save 1/NOTICEABLE_PART of the peak to rank above a simpler one. */
    NOTICEABLE_PART = 100,
    /* Likewise, this many allocation retries in a run do not lower a setting's rank. */
    HARMLESS_RETRIES = 2,
};

/* The simplest first. */
static const struct candidate {
    const char *text;
    bool is_brief;
    bool needs_cap;
    unsigned since;
} candidates[] = {
    {"", .is_brief = true},
    {"expandable_segments:True", .is_brief = true},
    {"max_split_size_mb:512", .is_brief = false},
    {"max_split_size_mb:128", .is_brief = true},
    {"max_split_size_mb:32", .is_brief = false},
    {"max_split_size_mb:64", .is_brief = false},
    {"max_split_size_mb:256", .is_brief = false},
    {"max_split_size_mb:1024", .is_brief = false},
    {"max_split_size_mb:2048", .is_brief = false},
    {"roundup_power2_divisions:4", .is_brief = true},
    {"roundup_power2_divisions:2", .is_brief = false},
    {"roundup_power2_divisions:8", .is_brief = false},
    {"roundup_power2_divisions:16", .is_brief = false},
    {"garbage_collection_threshold:0.8", .needs_cap = true},
    {"garbage_collection_threshold:0.6", .needs_cap = true},
    {"large_segment_size_mb:64", .since = 211},
    {"large_segment_size_mb:256", .since = 211},
    {"expandable_segments:True,roundup_power2_divisions:8", .is_brief = false},
    {"max_split_size_mb:512,roundup_power2_divisions:4", .is_brief = false},
    {"max_split_size_mb:128,max_non_split_rounding_mb:512", .since = 206},
};

static bool is_searched(const char *setting)
{
    static const char *const keys[] = {"expandable_segments:",         "max_split_size_mb",
                                       "max_non_split_rounding_mb",    "roundup_power2_divisions",
                                       "garbage_collection_threshold", "large_segment_size_mb"};
    setting += strspn(setting, " ");
    for (size_t index = 0; index < KL_COUNT(keys); index++) {
        if (strncmp(setting, keys[index], strlen(keys[index])) == 0)
            return true;
    }
    return !*setting;
}

/* The job's other settings stay, so that the text can be pasted as it is. */
static const char *with_the_rest(struct kl_arena *arena, const char *text, const char *recorded)
{
    while (*recorded) {
        size_t length = strcspn(recorded, ",[");
        if (recorded[length] == '[')
            length += strcspn(recorded + length, "]");
        length += strcspn(recorded + length, ",");
        if (length && !is_searched(recorded))
            text = kl_format(arena, "%s%s%.*s", text, *text ? "," : "", (int)length, recorded);
        recorded += length + (recorded[length] == ',');
    }
    return text;
}

/* Compares OOMs first, then allocation retries, then the peak. */
static bool beats(const struct kl_outcome *one, const struct kl_outcome *other,
                  uint64_t harmless_retries)
{
    if (one->fails_anew != other->fails_anew)
        return other->fails_anew;
    if (one->fails_anew || one->failed_allocs != other->failed_allocs)
        return one->failed_allocs < other->failed_allocs;
    if ((one->retries > harmless_retries) != (other->retries > harmless_retries))
        return one->retries < other->retries;
    return one->peak_reserved_bytes + other->peak_reserved_bytes / NOTICEABLE_PART <
           other->peak_reserved_bytes;
}

/* A selection sort, since "noticeably better" is not an ordering that qsort could rely on. */
static void rank(struct kl_ranking *ranking)
{
    for (size_t place = 0; place < ranking->count; place++) {
        size_t best = place;
        for (size_t index = place + 1; index < ranking->count; index++) {
            if (beats(&ranking->item[index].outcome, &ranking->item[best].outcome,
                      HARMLESS_RETRIES))
                best = index;
        }
        struct kl_prediction chosen = ranking->item[best];
        memmove(&ranking->item[place + 1], &ranking->item[place], (best - place) * sizeof chosen);
        ranking->item[place] = chosen;
    }
}

struct kl_ranking kl_search_confs(const struct kl_whatif *whatif, bool briefly)
{
    struct kl_ranking ranking = {
        kl_arena_new(whatif->arena, (KL_COUNT(candidates) + 1) * sizeof *ranking.item), 1};
    /* An unknown release rules out newer settings. */
    unsigned release = whatif->memory->process->release;
    ranking.item[0] =
        (struct kl_prediction){whatif->recorded_text, whatif->recorded_conf, .is_recorded = true};
    for (const struct candidate *next = candidates; next < candidates + KL_COUNT(candidates);
         next++) {
        struct kl_prediction *prediction = &ranking.item[ranking.count];
        if ((briefly && !next->is_brief) || (next->needs_cap && !whatif->control.has_cap) ||
            release < next->since)
            continue;
        const char *text = with_the_rest(whatif->arena, next->text, whatif->recorded_text);
        ranking.count += !kl_prepare(whatif, text, prediction) && !prediction->is_recorded;
    }
    kl_predict(whatif, ranking.item, ranking.count);
    rank(&ranking);
    return ranking;
}

/* The setting must be better whichever way the driver places segments. */
const struct kl_prediction *kl_best_change(const struct kl_whatif *whatif,
                                           const struct kl_ranking *ranking)
{
    for (size_t index = 0; index < ranking->count; index++) {
        struct kl_prediction *prediction = &ranking->item[index];
        if (prediction->is_recorded || prediction->ruled_out ||
            !beats(&prediction->outcome, &whatif->control, 0))
            continue;
        kl_try_other_placement(whatif, prediction);
        if (beats(&prediction->other_way, &whatif->control, 0))
            return prediction;
    }
    return NULL;
}
