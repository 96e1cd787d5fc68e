/* A replay is timed only as a whole. But a job runs its code eagerly before it captures, and those
 * launches are timed one by one. */
#include "decoder/model/time/graph_time.h"

#include <math.h>

/* A replay that is slower than this has a kernel whose time depends on its data, and nothing says
 * which. */
#define MOST_SLOWDOWN 1.35
/* With less of the nodes' time measured, their shares would be mostly guesses. */
#define LEAST_TIMED_SHARE 0.5

enum {
    MAX_CANDIDATES = 64,
    MAX_COMPARED_FRAMES = 64,
};

/* The groups that ran one configuration eagerly, and were timed. */
struct candidates {
    uint64_t key;
    size_t count;
    uint32_t group[MAX_CANDIDATES];
};

struct estimate {
    double ns;
    bool is_timed;
};

static struct kl_table list_candidates(const struct kl_timeline *timeline)
{
    struct kl_table by_configuration = KL_TABLE_OF(struct candidates);
    for (uint32_t index = 0; index < timeline->time.groups.count; index++) {
        const struct kl_call_key *name = &kl_call_group_at(&timeline->time.groups, index)->name;
        if (name->role != KL_ROLE_KERNEL || !kl_durations_have_own(&timeline->durations, name))
            continue;
        struct candidates *same =
            kl_table_get(&by_configuration, kl_configuration_key(timeline->names, name));
        if (same->count < MAX_CANDIDATES)
            same->group[same->count++] = index;
    }
    return by_configuration;
}

/* A backward node has its forward stack in place of a line, and is told apart by that. */
static unsigned common_inner_frames(const struct kl_names *names, uint32_t one, uint32_t other)
{
    unsigned count = 0;
    for (const struct kl_name *left = NULL, *right = NULL;
         count < MAX_COMPARED_FRAMES && (left = kl_frame(names, one)) &&
         (right = kl_frame(names, other)) && left->frame.function == right->frame.function;
         count++) {
        bool is_node = left->kind == KL_NAME_BACKWARD_NODE;
        if (!is_node &&
            (left->frame.file != right->frame.file || left->frame.line != right->frame.line))
            break;
        one = is_node ? left->frame.line : left->frame.caller;
        other = is_node ? right->frame.line : right->frame.caller;
    }
    return count;
}

/* One configuration may do other work at another line, so the most alike stacks are used. */
static struct estimate estimate_node(const struct kl_timeline *timeline,
                                     const struct kl_table *by_configuration,
                                     const struct kl_call_key *name)
{
    const struct candidates *same =
        kl_table_find(by_configuration, kl_configuration_key(timeline->names, name));
    unsigned most_frames = 0;
    double count = 0;
    double ns = 0;
    for (size_t index = 0; same && index < same->count; index++) {
        const struct kl_call_group *eager =
            kl_call_group_at(&timeline->time.groups, same->group[index]);
        unsigned frames = common_inner_frames(timeline->names, name->stack, eager->name.stack);
        if (frames > most_frames)
            count = ns = 0;
        most_frames = frames > most_frames ? frames : most_frames;
        count += frames == most_frames;
        ns += frames == most_frames ? eager->own_ns : 0;
    }
    if (count > 0)
        return (struct estimate){ns / count, true};
    struct kl_call_group guess = {.name = *name};
    kl_durations_estimate(&timeline->durations, timeline->multiprocessors, false, &guess);
    return (struct estimate){guess.own_ns, guess.is_timed};
}

static void add_runs(struct kl_timeline *timeline, const struct kl_call_group *launches,
                     const struct kl_graph_node *node, double ns)
{
    struct kl_table *groups = &timeline->time.groups;
    struct kl_call_key name = node->name;
    name.range = launches->name.range;
    name.stack = name.stack ? name.stack : launches->name.stack;
    uint32_t index = kl_call_group_of(groups, timeline->names, name);
    struct kl_call_sums *sums = kl_call_group_at(groups, index)->sums;
    for (unsigned time_class = timeline->call_by_correlation ? KL_TIME_ESTIMATED : KL_TIME_WARM_UP;
         time_class <= KL_TIME_ESTIMATED; time_class++) {
        sums[time_class].runs += launches->sums[time_class].calls * node->count;
        sums[time_class].measured_ns += launches->sums[time_class].calls * node->count * ns;
    }
}

/* Of one replay, by its nodes' eager launches. */
struct replay {
    double ns;
    double timed_ns;
    double spacing_ns;
};

static struct replay estimate_replay(const struct kl_timeline *timeline,
                                     const struct kl_table *by_configuration,
                                     const struct kl_graph *graph)
{
    struct replay replay = {0};
    for (size_t index = 0; graph && index < graph->nodes.count; index++) {
        const struct kl_graph_node *node = kl_table_at(&graph->nodes, index);
        struct estimate each = estimate_node(timeline, by_configuration, &node->name);
        replay.ns += node->count * each.ns;
        replay.timed_ns += each.is_timed ? node->count * each.ns : 0;
        replay.spacing_ns += node->count * (double)KL_SPACING_NS;
    }
    return replay;
}

static bool is_known(struct replay replay)
{
    return replay.timed_ns > 0 && replay.timed_ns >= LEAST_TIMED_SHARE * replay.ns;
}

/* Replays that were never timed share the time that NVML saw and no timed work explains. Returns
 * how much longer they are than their estimates, or NAN. */
static double untimed_slowdown(const struct kl_timeline *timeline,
                               const struct kl_table *by_configuration)
{
    const struct kl_time_totals *totals = &timeline->time.totals[KL_TIME_ESTIMATED];
    double total_ns = 0;
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
        total_ns += totals->category_ns[category];
    double left_ns = totals->counted_busy_ns / totals->counted_ns * total_ns;
    double estimated_ns = 0;
    for (size_t index = 0; index < timeline->time.groups.count; index++) {
        const struct kl_call_group *group = kl_call_group_at(&timeline->time.groups, index);
        double calls = group->sums[KL_TIME_ESTIMATED].calls;
        if (group->name.role == KL_ROLE_GRAPH && !group->is_timed && calls > 0) {
            struct replay replay = estimate_replay(
                timeline, by_configuration, kl_graph_of(&timeline->graphs, group->name.what));
            estimated_ns += is_known(replay) ? calls * replay.ns : NAN;
        } else if (group->name.role <= KL_ROLE_MEMSET) {
            left_ns -= kl_gpu_ns(group, KL_TIME_ESTIMATED);
        }
    }
    return left_ns > 0 && !timeline->time.is_shared ? left_ns / estimated_ns : NAN;
}

static void divide(struct kl_timeline *timeline, const struct kl_table *by_configuration,
                   size_t index, double slowdown)
{
    struct kl_call_group launches = *kl_call_group_at(&timeline->time.groups, index);
    const struct kl_graph *graph = kl_graph_of(&timeline->graphs, launches.name.what);
    struct replay replay = estimate_replay(timeline, by_configuration, graph);
    double ns = launches.is_timed ? launches.own_ns : slowdown * replay.ns;
    bool is_explained = ns <= MOST_SLOWDOWN * replay.ns + replay.spacing_ns;
    if (!is_known(replay) || !(is_explained || launches.is_timed))
        return;
    for (size_t place = 0; place < graph->nodes.count; place++) {
        const struct kl_graph_node *node = kl_table_at(&graph->nodes, place);
        add_runs(timeline, &launches, node,
                 (is_explained ? ns / replay.ns : 1) *
                     estimate_node(timeline, by_configuration, &node->name).ns);
    }
    struct kl_call_group *left = kl_call_group_at(&timeline->time.groups, index);
    left->own_ns = is_explained ? 0 : (float)(ns - replay.ns);
    left->is_divided = true;
}

void kl_divide_graph_time(struct kl_timeline *timeline)
{
    struct kl_table *groups = &timeline->time.groups;
    if (!timeline->graphs.node_count)
        return;
    struct kl_table by_configuration = list_candidates(timeline);
    double slowdown = untimed_slowdown(timeline, &by_configuration);
    for (size_t index = 0, count = groups->count; index < count; index++) {
        if (kl_call_group_at(groups, index)->name.role == KL_ROLE_GRAPH)
            divide(timeline, &by_configuration, index, slowdown);
    }
    kl_table_free(&by_configuration);
}
