#include "libkernalin/sampling/counters/launch_picker.h"

#include "libkernalin/clock.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/stacks/python.h"

#define LEAST_NS 16000.0 /* a little under the shortest kernel that the report judges */
/* Shares of the GPU's time: for a configuration to start a round, and to be included in one. */
#define NEW_ROUND_SHARE 0.01
#define LEAST_SHARE 0.002
#define HEAVY_SHARE 0.02
/* With no new kernel in this much work, the job's loop has begun to repeat. */
#define QUIET_WORK_NS (150.0 * KL_MS)
/* A round moves on to the next group after this long with no measurement. */
#define GROUP_TIMEOUT_NS (2 * KL_SECOND)

enum {
    SLOTS = 8192,
    MAX_CONFIGURATIONS = SLOTS / 2,
    MAX_CHOSEN = 96,
    MAX_ROUNDS_PER_CONFIGURATION = 3,
    QUIET_LAUNCHES = 2048,
    FEW_KERNELS = 8,
    /* A benchmark launches one configuration again and again, and may end before that has a large
     * share of the GPU's time. */
    STREAK = 2,
    PYTHON_STREAK = 8, /* an optimizer makes shorter streaks */
    STREAK_EXTRA_LAUNCHES = 16,
    /* Where configurations keep changing, each must repeat more often to get a trial run. */
    TRIAL_RUNS_PER_EXTRA_LAUNCH = 256,
    DEVICE_SHIFT = 58,
};

struct picker {
    uint64_t launches;
    double work_ns;
    uint64_t trial_runs;
    const struct kl_candidate *latest;
    uint64_t streak;
    unsigned kernels;
    uint64_t quiet_launches;
    double quiet_work_ns;

    const struct kl_plan *plan; /* NULL before the first round */
    bool in_round;
    uint8_t round;
    unsigned group;
    uint64_t progress_ns;
    size_t chosen_count;
    struct kl_candidate *chosen[MAX_CHOSEN];

    size_t count;
    uint16_t slot[SLOTS]; /* an index plus one */
    struct kl_candidate configuration[MAX_CONFIGURATIONS];
};

static struct picker *picker;

bool kl_picker_open(void)
{
    picker = kl_pages(sizeof *picker);
    return picker != NULL;
}

static uint64_t key_of(const struct kl_record *launch)
{
    uint64_t key = kl_python_is_readable() ? launch->stack : 0;
    for (unsigned field = KL_LAUNCH_KERNEL; field < KL_LAUNCH_FIELDS; field++)
        key = kl_hash_mix(kl_hash_mix(0, key), launch->field[field]);
    return key >> (64 - DEVICE_SHIFT) | (uint64_t)launch->device << DEVICE_SHIFT;
}

static struct kl_candidate *find_or_add(uint64_t key)
{
    uint16_t *slot = &picker->slot[key % SLOTS];
    while (*slot && picker->configuration[*slot - 1].key != key)
        slot = slot + 1 < picker->slot + SLOTS ? slot + 1 : picker->slot;
    if (!*slot && picker->count < MAX_CONFIGURATIONS) {
        picker->configuration[picker->count++].key = key;
        *slot = (uint16_t)picker->count;
    }
    return *slot ? &picker->configuration[*slot - 1] : NULL;
}

static void note_new_kernel(void)
{
    picker->quiet_launches = 0;
    picker->quiet_work_ns = 0;
}

/* A kernel has no id until its first launch, which also loads it, has returned. */
struct kl_candidate *kl_picker_count(const struct kl_record *launch)
{
    picker->launches++;
    picker->quiet_launches++;
    if (!(uint32_t)launch->field[KL_LAUNCH_KERNEL]) {
        picker->kernels++;
        note_new_kernel();
        return NULL;
    }
    struct kl_candidate *configuration = find_or_add(key_of(launch));
    picker->streak = configuration && configuration == picker->latest ? picker->streak + 1 : 1;
    picker->latest = configuration;
    if (!configuration)
        return NULL;
    if (configuration->launches++ &&
        picker->launches - configuration->last_seen > configuration->longest_gap)
        configuration->longest_gap = picker->launches - configuration->last_seen;
    configuration->last_seen = picker->launches;
    picker->work_ns += configuration->ns;
    picker->quiet_work_ns += configuration->ns;
    return configuration;
}

/* Measuring a launch costs 10 to 30 ms. A patched kernel gives the same counts each time, so it is
 * measured once. */
static bool lacks(const struct kl_candidate *configuration, unsigned group)
{
    if (picker->plan->group[group].is_by_line &&
        !(configuration->has_line_table && configuration->is_heavy))
        return false;
    bool takes_two = !picker->plan->group[group].patches && (configuration->is_heavy || group == 0);
    return !configuration->is_excluded && configuration->ns >= LEAST_NS &&
           configuration->measured[group] < 1 + takes_two;
}

static bool is_in_streak(const struct kl_candidate *configuration)
{
    return configuration == picker->latest &&
           picker->streak >= (kl_python_is_readable() ? PYTHON_STREAK : STREAK);
}

/* 0 if there is nothing left to measure. */
static double share_to_measure(const struct kl_candidate *configuration)
{
    bool lacks_any = !picker->plan;
    for (unsigned group = 0; !lacks_any && group < picker->plan->count; group++)
        lacks_any = lacks(configuration, group);
    if (!lacks_any || configuration->is_excluded || configuration->ns < LEAST_NS ||
        configuration->rounds >= MAX_ROUNDS_PER_CONFIGURATION)
        return 0;
    uint64_t launches =
        configuration->launches + (is_in_streak(configuration) ? STREAK_EXTRA_LAUNCHES : 0);
    return configuration->ns * (double)launches / picker->work_ns;
}

static bool is_steady(const struct kl_candidate *configuration)
{
    uint64_t enough = picker->kernels <= FEW_KERNELS ? 3 * picker->kernels : QUIET_LAUNCHES;
    return is_in_streak(configuration) || picker->quiet_launches >= enough ||
           picker->quiet_work_ns >= QUIET_WORK_NS;
}

static bool awaits_any(unsigned group)
{
    for (size_t index = 0; index < picker->chosen_count; index++) {
        const struct kl_candidate *configuration = picker->chosen[index];
        if (lacks(configuration, group) &&
            picker->launches - configuration->last_seen <= 2 * configuration->longest_gap)
            return true;
    }
    return false;
}

static enum kl_action action_in_round(const struct kl_candidate *configuration, uint64_t now_ns)
{
    while (picker->group < picker->plan->count &&
           (!awaits_any(picker->group) || now_ns > picker->progress_ns + GROUP_TIMEOUT_NS)) {
        picker->group++;
        picker->progress_ns = now_ns;
    }
    if (picker->group == picker->plan->count)
        return KL_CLOSE_ROUND;
    return configuration && configuration->round == picker->round &&
                   lacks(configuration, picker->group)
               ? KL_MEASURE
               : KL_PASS;
}

enum kl_action kl_picker_action(const struct kl_candidate *configuration, uint64_t now_ns)
{
    enum kl_action action = picker->in_round ? action_in_round(configuration, now_ns) : KL_PASS;
    if (action != KL_PASS || !configuration || configuration->is_excluded)
        return action;
    if (configuration->ns <= 0) {
        uint64_t least = picker->kernels <= FEW_KERNELS ? 1 : 2;
        return configuration->launches >= least + picker->trial_runs / TRIAL_RUNS_PER_EXTRA_LAUNCH
                   ? KL_TRIAL_RUN
                   : KL_PASS;
    }
    return !picker->in_round && picker->round < UINT8_MAX && is_steady(configuration) &&
                   share_to_measure(configuration) >= NEW_ROUND_SHARE
               ? KL_OPEN_ROUND
               : KL_PASS;
}

unsigned kl_picker_group(void)
{
    return picker->group;
}

void kl_picker_timed(struct kl_candidate *configuration, double ns)
{
    picker->trial_runs++;
    picker->work_ns += ns * (double)configuration->launches;
    configuration->ns = ns;
}

/* The configurations with the most GPU time stay in the list, in order. */
static void offer(struct kl_candidate *configuration)
{
    double share = share_to_measure(configuration);
    size_t place = picker->chosen_count;
    if (share < LEAST_SHARE)
        return;
    picker->chosen_count += place < MAX_CHOSEN;
    for (; place && share_to_measure(picker->chosen[place - 1]) < share; place--) {
        if (place < MAX_CHOSEN)
            picker->chosen[place] = picker->chosen[place - 1];
    }
    if (place < MAX_CHOSEN)
        picker->chosen[place] = configuration;
}

void kl_picker_open_round(const struct kl_plan *plan, unsigned device, uint64_t now_ns)
{
    picker->plan = plan;
    picker->in_round = true;
    picker->round++;
    picker->group = 0;
    picker->progress_ns = now_ns;
    picker->chosen_count = 0;
    for (struct kl_candidate *configuration = picker->configuration;
         configuration < picker->configuration + picker->count; configuration++) {
        if (configuration->key >> DEVICE_SHIFT == device)
            offer(configuration);
    }
    for (size_t index = 0; index < picker->chosen_count; index++) {
        struct kl_candidate *configuration = picker->chosen[index];
        configuration->is_heavy = share_to_measure(configuration) >= HEAVY_SHARE;
        configuration->round = picker->round;
        configuration->rounds++;
    }
}

void kl_picker_measured(struct kl_candidate *configuration, unsigned group, double ns,
                        uint64_t now_ns)
{
    configuration->ns = ns;
    configuration->measured[group]++;
    picker->progress_ns = now_ns;
}

void kl_picker_skip_patching(struct kl_candidate *configuration)
{
    for (unsigned group = 0; group < picker->plan->count; group++)
        configuration->measured[group] |= picker->plan->group[group].patches;
}

void kl_picker_close_round(void)
{
    picker->in_round = false;
}
