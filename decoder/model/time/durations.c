#include "decoder/model/time/durations.h"

#include <math.h>

#include "decoder/base/units.h"

/* On an H200 a pair of events overstates a queued kernel by 3 us. On an idle GPU the first event is
 * stamped while the CPU is still launching, which makes the bias up to 6 us. */
#define QUEUED_BIAS_NS 3000.0
#define PROMPT_BIAS_NS 1500.0
#define BIAS_DOUBT_NS 2500.0
#define SHORTEST_NS 700.0
#define TINY_NS 1500.0
/* With an idle GPU, a call this slow was delayed on the CPU, and that delay is in the timing. */
#define MAX_PROMPT_LAUNCH_NS (50 * KL_US)
#define MAX_PROMPT_GRAPH_NS (1 * KL_MS)
/* The GPU starts on a graph before the call has returned. */
#define GRAPH_START_NS 20000.0

#define CONFIGURATION_DOUBT 0.1
#define SCALED_DOUBT 0.5
/* Only the ratios matter: whatever time is left over goes mostly to large grids. */
#define SMALL_UNTIMED_NS 1e9
#define LARGE_UNTIMED_FACTOR 10

/* The driver gives each process a time slice of about 2 ms. */
#define LEAST_TURN_NS (1.0 * KL_MS)
/* A shorter kernel is seldom interrupted. */
#define LEAST_INTERRUPTED_NS (100.0 * KL_US)
#define MAX_QUICK_SPREAD 1.1

enum {
    /* One kernel's time may depend on its data, but not that of this many, or of one in this many.
     */
    LEAST_INTERRUPTED_KERNELS = 3,
    MAX_MEANS = 1 << 18,
    SMALL_BLOCKS_PER_MULTIPROCESSOR = 2,
    GRAPH_WAVES = 100,
    SMALL_COPY_BYTES = 256 << 10, /* the recorder times none of these */
};

/* From the closest match to the loosest. */
enum match {
    SAME_CALL,
    SAME_CONFIGURATION,
    SAME_WORK,
    MATCHES,
};

static uint64_t key_of(const struct kl_call_key *name, enum match match)
{
    uint64_t kind = name->role | (name->traits & (KL_TO_DEVICE | KL_TO_HOST | KL_IS_PAGEABLE)) << 8;
    uint64_t key = kl_hash_mix(kl_hash_mix(match, kind << 8), name->what);
    if (match != SAME_WORK)
        key = kl_hash_mix(kl_hash_mix(key, name->size), name->block);
    return match == SAME_CALL ? kl_hash_mix(key, name->stack) : key;
}

void kl_durations_learn(struct kl_table *durations, const struct kl_call_key *name, double ns)
{
    for (unsigned match = 0; match < MATCHES; match++) {
        struct kl_mean *mean = durations->count < MAX_MEANS
                                   ? kl_table_get(durations, key_of(name, match))
                                   : kl_table_find(durations, key_of(name, match));
        if (!mean)
            continue;
        if (!mean->count || ns < mean->least_ns - LEAST_TURN_NS)
            mean->quick_count = mean->quick_ns = 0;
        mean->least_ns = mean->count ? fmin(mean->least_ns, ns) : ns;
        mean->quick_count += ns < mean->least_ns + LEAST_TURN_NS;
        mean->quick_ns += ns < mean->least_ns + LEAST_TURN_NS ? ns : 0;
        mean->is_of_configuration = match == SAME_CONFIGURATION;
        mean->count += 1;
        mean->ns += ns;
        mean->size += kl_call_size(name);
    }
}

void kl_durations_take_timing(struct kl_table *durations, const struct kl_call_key *name,
                              const struct kl_event *timing)
{
    double bias_ns = QUEUED_BIAS_NS;
    bool is_graph = name->role == KL_ROLE_GRAPH;
    if (!(timing->record.flags & KL_QUEUED) && !(name->traits & KL_IS_PAGEABLE)) {
        if (timing->duration_ns > (is_graph ? MAX_PROMPT_GRAPH_NS : MAX_PROMPT_LAUNCH_NS))
            return;
        double call_ns = fmin((double)timing->duration_ns, is_graph ? GRAPH_START_NS : INFINITY);
        bias_ns = fmax(bias_ns, call_ns + PROMPT_BIAS_NS);
    }
    kl_durations_learn(durations, name, (double)timing->record.field[KL_WORK_NS] - bias_ns);
}

bool kl_durations_have_own(const struct kl_table *durations, const struct kl_call_key *name)
{
    return kl_table_find(durations, key_of(name, SAME_CALL)) != NULL;
}

bool kl_durations_show_turns(const struct kl_table *durations)
{
    size_t long_kernels = 0;
    size_t interrupted = 0;
    for (size_t index = 0; index < durations->count; index++) {
        const struct kl_mean *mean = kl_table_at(durations, index);
        if (!mean->is_of_configuration || mean->least_ns < LEAST_INTERRUPTED_NS || mean->count < 3)
            continue;
        long_kernels++;
        interrupted += mean->quick_count >= 2 && mean->quick_count < mean->count &&
                       mean->quick_ns < MAX_QUICK_SPREAD * mean->least_ns * mean->quick_count;
    }
    return interrupted >= LEAST_INTERRUPTED_KERNELS &&
           interrupted * LEAST_INTERRUPTED_KERNELS >= long_kernels;
}

static void set_lengths(struct kl_call_group *group, double least, double mean, double most,
                        double unbounded)
{
    double lengths[KL_LEVELS] = {least, mean, mean, most, most + unbounded};
    for (unsigned level = 0; level < KL_LEVELS; level++)
        group->length_ns[level] = (float)fmin(lengths[level], 0x1p60);
}

static void set_learnt(struct kl_call_group *group, double ns, double doubt)
{
    ns = fmax(ns, SHORTEST_NS);
    set_lengths(group, fmax(ns * (1 - doubt / 2) - BIAS_DOUBT_NS, SHORTEST_NS), ns,
                ns * (1 + 2 * doubt) + BIAS_DOUBT_NS, 0);
}

/* The speeds, in bytes per nanosecond, span the GPUs and buses of the last ten years. */
static void guess_transfer(struct kl_call_group *group)
{
    static const double speeds[][3] = {{4000, 1000, 200}, {60, 25, 8}, {30, 8, 2}};
    unsigned traits = group->name.traits;
    const double *speed =
        speeds[traits & KL_IS_PAGEABLE ? 2 : (traits & (KL_TO_DEVICE | KL_TO_HOST)) != 0];
    double bytes = (double)group->name.size;
    set_lengths(group, SHORTEST_NS + bytes / speed[0], TINY_NS + bytes / speed[1],
                2 * TINY_NS + bytes / speed[2], 0);
}

static void guess_kernel(struct kl_call_group *group, unsigned multiprocessors)
{
    double waves = group->name.role == KL_ROLE_GRAPH ? GRAPH_WAVES
                                                     : kl_call_size(&group->name) / multiprocessors;
    double weight = waves > SMALL_BLOCKS_PER_MULTIPROCESSOR ? LARGE_UNTIMED_FACTOR * waves : 1;
    set_lengths(group, SHORTEST_NS, TINY_NS, 2 * TINY_NS, SMALL_UNTIMED_NS * weight);
}

void kl_durations_estimate(const struct kl_table *durations, unsigned multiprocessors,
                           bool has_turns, struct kl_call_group *group)
{
    const struct kl_call_key *name = &group->name;
    bool transfers = name->role == KL_ROLE_COPY || name->role == KL_ROLE_MEMSET;
    const struct kl_mean *mean = NULL;
    unsigned match = 0;
    while (match < MATCHES && !(mean = kl_table_find(durations, key_of(name, match))))
        match++;
    bool scales = match == SAME_WORK;
    if (scales && (mean->size <= 0 || (transfers && name->size < SMALL_COPY_BYTES)))
        mean = NULL;
    group->is_timed = mean || transfers;
    if (mean && scales)
        set_learnt(group, mean->ns / mean->size * kl_call_size(name), SCALED_DOUBT);
    else if (mean)
        set_learnt(group, mean->ns / mean->count, CONFIGURATION_DOUBT);
    else if (transfers)
        guess_transfer(group);
    else
        guess_kernel(group, multiprocessors);
    group->own_ns = group->length_ns[KL_LEVEL_MEAN - 1];
    if (has_turns && mean && !scales)
        group->own_ns = (float)fmax(mean->quick_ns / mean->quick_count, SHORTEST_NS);
}
