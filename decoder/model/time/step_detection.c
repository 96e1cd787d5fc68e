/* Finds the steps of a job that has no optimizer, by a call that repeats at even intervals, and
 * more rarely than the calls of any inner loop. */
#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/time/flush.h"

/* Several calls occur once per step. A call that is alone in its count is more often logging, every
 * N steps. */
#define LEAST_PEERS 3
#define LEAST_STEP_NS (1 * KL_MS)
#define LEAST_LONE_STEP_NS (50 * KL_US)
#define LEAST_COVERED_SHARE 0.6
#define MAX_UNEVENNESS 0.3

enum {
    LEAST_BOUNDARIES = 5,
    MAX_TRIES = 8,
};

struct candidate {
    uint64_t boundary_call;
    uint32_t count;
    bool waits;
};

static int rarest_first(const void *left, const void *right)
{
    const struct candidate *one = left;
    const struct candidate *other = right;
    int order = KL_DESCENDING(other->count, one->count);
    return order ? order : KL_DESCENDING(one->boundary_call, other->boundary_call);
}

static inline bool counts(const struct kl_call *call)
{
    return !(call->flags & (KL_CALL_ATTACHED | KL_CALL_BACKGROUND)) && call->role < KL_ROLE_MEMORY;
}

/* Finds the calls of the longest series of steady periods. */
static void find_steady_calls(const struct kl_timeline *timeline, size_t *first, size_t *end)
{
    const struct kl_period *period = timeline->periods.item;
    size_t start = 0;
    *first = 0;
    *end = 0;
    for (size_t index = 0; index < timeline->calls.count; index++) {
        while (timeline->calls.item[index].end_ns > period->end_ns)
            period++;
        if (period->time_class == KL_TIME_WARM_UP) {
            start = index + 1;
        } else if (index + 1 - start > *end - *first) {
            *first = start;
            *end = index + 1;
        }
    }
}

static struct kl_table count_boundaries(struct kl_timeline *timeline, size_t first, size_t end)
{
    struct kl_table candidates = KL_TABLE_OF(struct candidate);
    for (const struct kl_call *call = timeline->calls.item + first;
         call < timeline->calls.item + end; call++)
        kl_call_group_at(&timeline->time.groups, call->group)->boundaries += counts(call);
    for (size_t index = 0; index < timeline->time.groups.count; index++) {
        struct kl_call_group *group = kl_call_group_at(&timeline->time.groups, index);
        if (!group->boundaries)
            continue;
        struct candidate *candidate = kl_table_get(&candidates, kl_call_identity(group));
        candidate->count += group->boundaries;
        candidate->waits = group->name.role == KL_ROLE_WAIT || group->name.traits & KL_TO_HOST;
        group->boundaries = 0;
    }
    return candidates;
}

/* Evenness is measured in calls and not in time, or one slow step would hide the pattern. */
static bool is_even(const struct kl_timeline *timeline, uint64_t boundary_call, size_t first,
                    size_t end)
{
    double gaps = 0;
    double sum = 0;
    double squares = 0;
    size_t previous = SIZE_MAX;
    for (size_t index = first; index < end; index++) {
        const struct kl_call *call = &timeline->calls.item[index];
        if (!counts(call) || kl_call_identity(kl_call_group_at(&timeline->time.groups,
                                                               call->group)) != boundary_call)
            continue;
        double gap = previous == SIZE_MAX ? 0 : (double)(index - previous);
        gaps += gap > 0;
        sum += gap;
        squares += gap * gap;
        previous = index;
    }
    return sum >= LEAST_COVERED_SHARE * (double)(end - first) &&
           squares * gaps <= (1 + MAX_UNEVENNESS * MAX_UNEVENNESS) * sum * sum;
}

/* Of equally rare calls, a sync is best: the GPU's progress there is known, and not estimated. */
static uint64_t prefer_a_wait(const struct kl_timeline *timeline, const struct kl_table *sorted,
                              size_t index, size_t first, size_t end)
{
    const struct candidate *chosen = kl_table_at(sorted, index);
    for (; index < sorted->count; index++) {
        const struct candidate *peer = kl_table_at(sorted, index);
        if (peer->count > chosen->count + 1)
            break;
        if (peer->waits)
            return is_even(timeline, peer->boundary_call, first, end) ? peer->boundary_call
                                                                      : chosen->boundary_call;
    }
    return chosen->boundary_call;
}

static uint64_t choose(const struct kl_timeline *timeline, const struct kl_table *sorted,
                       size_t first, size_t end, bool wants_peers)
{
    const struct candidate *candidate = kl_table_at(sorted, 0);
    int64_t span_ns = timeline->calls.item[end - 1].end_ns - timeline->calls.item[first].end_ns;
    unsigned tries = 0;
    for (size_t index = 0; index < sorted->count && tries < MAX_TRIES; index++) {
        uint32_t count = candidate[index].count;
        size_t peer = index + LEAST_PEERS - 1;
        if (count < LEAST_BOUNDARIES ||
            (wants_peers && (peer >= sorted->count || candidate[peer].count > count + 1)))
            continue;
        if (span_ns / count < (wants_peers ? LEAST_STEP_NS : LEAST_LONE_STEP_NS))
            break;
        if (is_even(timeline, candidate[index].boundary_call, first, end))
            return prefer_a_wait(timeline, sorted, index, first, end);
        tries++;
    }
    return 0;
}

/* A step pattern that has stopped was part of start-up, unless it covered most of the time. */
static bool steps_cover_most_time(const struct kl_timeline *timeline)
{
    double steady_ns = 0;
    double stepped_ns = 0;
    for (unsigned time_class = KL_TIME_ESTIMATED; time_class < KL_TIME_CLASSES; time_class++) {
        stepped_ns += (double)timeline->time.totals[time_class].steps.lengths.sum;
        for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
            steady_ns += timeline->time.totals[time_class].category_ns[category];
    }
    return stepped_ns > steady_ns / 2;
}

void kl_detect_steps(struct kl_timeline *timeline)
{
    size_t first = 0;
    size_t end = 0;
    if (timeline->boundary_call && steps_cover_most_time(timeline))
        return;
    find_steady_calls(timeline, &first, &end);
    if (end - first < LEAST_BOUNDARIES)
        return;
    struct kl_table candidates = count_boundaries(timeline, first, end);
    if (candidates.count && !kl_table_find(&candidates, timeline->boundary_call)) {
        kl_sort(candidates.entries, candidates.count, sizeof(struct candidate), rarest_first);
        timeline->boundary_call = choose(timeline, &candidates, first, end, true);
        if (!timeline->boundary_call)
            timeline->boundary_call = choose(timeline, &candidates, first, end, false);
        for (unsigned time_class = 0; time_class < KL_TIME_CLASSES; time_class++)
            timeline->time.totals[time_class].steps = (struct kl_steps){0};
        timeline->sweep.step_is_whole = false;
        timeline->sweep.boundaries = 0;
        timeline->boundaries_ahead.count = 0;
    }
    kl_table_free(&candidates);
}
