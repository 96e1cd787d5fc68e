#include "libkernalin/sampling/counters/launch_picker.h"

#include "libkernalin/clock.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/stacks/python.h"

#define LEAST_NS 16000.0 /* a little under what the report judges */
/* Of the GPU's time: for a shape to be worth a round, and to be taken along in one. */
#define OPENING_SHARE 0.01
#define LEAST_SHARE 0.002
#define HEAVY_SHARE 0.02
/* With no new kernel in this much work, the job's loop has come round. */
#define QUIET_WORK_NS (150.0 * KL_MS)
/* A shape that is this slow to come back holds up the others no longer. */
#define PATIENCE_NS (2 * KL_SECOND)

enum {
    SLOTS = 8192,
    MAX_SHAPES = SLOTS / 2,
    MAX_CHOSEN = 96,
    MAX_ROUNDS_A_SHAPE = 3,
    QUIET_LAUNCHES = 2048,
    FEW_KERNELS = 8,
    /* A benchmark launches one shape again and again, and may be over before it has any weight. */
    STREAK = 2,
    PYTHON_STREAK = 8, /* an optimizer makes shorter ones */
    STREAK_FORESIGHT = 16,
    /* Where shapes keep changing, each must come back more often to be rehearsed. */
    REHEARSALS_A_LAUNCH = 256,
    DEVICE_SHIFT = 58,
};

struct survey {
    uint64_t launches;
    double work_ns;
    uint64_t rehearsals;
    const struct kl_surveyed *latest;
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
    struct kl_surveyed *chosen[MAX_CHOSEN];

    size_t count;
    uint16_t slot[SLOTS]; /* an index plus one */
    struct kl_surveyed shape[MAX_SHAPES];
};

static struct survey *survey;

bool kl_survey_open(void)
{
    survey = kl_pages(sizeof *survey);
    return survey != NULL;
}

static uint64_t key_of(const struct kl_record *launch)
{
    uint64_t key = kl_python_is_readable() ? launch->stack : 0;
    for (unsigned field = KL_LAUNCH_KERNEL; field < KL_LAUNCH_FIELDS; field++)
        key = kl_hash_mix(kl_hash_mix(0, key), launch->field[field]);
    return key >> (64 - DEVICE_SHIFT) | (uint64_t)launch->device << DEVICE_SHIFT;
}

static struct kl_surveyed *find_or_add(uint64_t key)
{
    uint16_t *slot = &survey->slot[key % SLOTS];
    while (*slot && survey->shape[*slot - 1].key != key)
        slot = slot + 1 < survey->slot + SLOTS ? slot + 1 : survey->slot;
    if (!*slot && survey->count < MAX_SHAPES) {
        survey->shape[survey->count++].key = key;
        *slot = (uint16_t)survey->count;
    }
    return *slot ? &survey->shape[*slot - 1] : NULL;
}

static void note_novelty(void)
{
    survey->quiet_launches = 0;
    survey->quiet_work_ns = 0;
}

/* A kernel has no id until its first launch, which also loads it, has returned. */
struct kl_surveyed *kl_survey_count(const struct kl_record *launch)
{
    survey->launches++;
    survey->quiet_launches++;
    if (!(uint32_t)launch->field[KL_LAUNCH_KERNEL]) {
        survey->kernels++;
        note_novelty();
        return NULL;
    }
    struct kl_surveyed *shape = find_or_add(key_of(launch));
    survey->streak = shape && shape == survey->latest ? survey->streak + 1 : 1;
    survey->latest = shape;
    if (!shape)
        return NULL;
    if (shape->launches++ && survey->launches - shape->last_seen > shape->longest_gap)
        shape->longest_gap = survey->launches - shape->last_seen;
    shape->last_seen = survey->launches;
    survey->work_ns += shape->ns;
    survey->quiet_work_ns += shape->ns;
    return shape;
}

/* A launch costs 10 to 30 ms. A patched kernel counts the same each time. */
static bool lacks(const struct kl_surveyed *shape, unsigned group)
{
    bool takes_two = !survey->plan->group[group].patches && (shape->is_heavy || group == 0);
    return !shape->is_left_alone && shape->ns >= LEAST_NS && shape->measured[group] < 1 + takes_two;
}

static bool is_in_streak(const struct kl_surveyed *shape)
{
    return shape == survey->latest &&
           survey->streak >= (kl_python_is_readable() ? PYTHON_STREAK : STREAK);
}

/* 0 if there is nothing to be learnt. */
static double share_to_measure(const struct kl_surveyed *shape)
{
    bool is_wanting = !survey->plan;
    for (unsigned group = 0; !is_wanting && group < survey->plan->count; group++)
        is_wanting = lacks(shape, group);
    if (!is_wanting || shape->is_left_alone || shape->ns < LEAST_NS ||
        shape->rounds >= MAX_ROUNDS_A_SHAPE)
        return 0;
    uint64_t launches = shape->launches + (is_in_streak(shape) ? STREAK_FORESIGHT : 0);
    return shape->ns * (double)launches / survey->work_ns;
}

static bool has_settled(const struct kl_surveyed *shape)
{
    uint64_t enough = survey->kernels <= FEW_KERNELS ? 3 * survey->kernels : QUIET_LAUNCHES;
    return is_in_streak(shape) || survey->quiet_launches >= enough ||
           survey->quiet_work_ns >= QUIET_WORK_NS;
}

static bool awaits_any(unsigned group)
{
    for (size_t index = 0; index < survey->chosen_count; index++) {
        const struct kl_surveyed *shape = survey->chosen[index];
        if (lacks(shape, group) && survey->launches - shape->last_seen <= 2 * shape->longest_gap)
            return true;
    }
    return false;
}

static enum kl_errand errand_in_round(const struct kl_surveyed *shape, uint64_t now_ns)
{
    while (survey->group < survey->plan->count &&
           (!awaits_any(survey->group) || now_ns > survey->progress_ns + PATIENCE_NS)) {
        survey->group++;
        survey->progress_ns = now_ns;
    }
    if (survey->group == survey->plan->count)
        return KL_CLOSE_ROUND;
    return shape && shape->round == survey->round && lacks(shape, survey->group) ? KL_MEASURE
                                                                                 : KL_PASS;
}

enum kl_errand kl_survey_errand(const struct kl_surveyed *shape, uint64_t now_ns)
{
    enum kl_errand errand = survey->in_round ? errand_in_round(shape, now_ns) : KL_PASS;
    if (errand != KL_PASS || !shape || shape->is_left_alone)
        return errand;
    if (shape->ns <= 0) {
        uint64_t least = survey->kernels <= FEW_KERNELS ? 1 : 2;
        return shape->launches >= least + survey->rehearsals / REHEARSALS_A_LAUNCH ? KL_REHEARSE
                                                                                   : KL_PASS;
    }
    return !survey->in_round && survey->round < UINT8_MAX && has_settled(shape) &&
                   share_to_measure(shape) >= OPENING_SHARE
               ? KL_OPEN_ROUND
               : KL_PASS;
}

unsigned kl_survey_group(void)
{
    return survey->group;
}

void kl_survey_rehearsed(struct kl_surveyed *shape, double ns)
{
    survey->rehearsals++;
    survey->work_ns += ns * (double)shape->launches;
    shape->ns = ns;
}

/* The heaviest stay in the list, in order. */
static void offer(struct kl_surveyed *shape)
{
    double share = share_to_measure(shape);
    size_t place = survey->chosen_count;
    if (share < LEAST_SHARE)
        return;
    survey->chosen_count += place < MAX_CHOSEN;
    for (; place && share_to_measure(survey->chosen[place - 1]) < share; place--) {
        if (place < MAX_CHOSEN)
            survey->chosen[place] = survey->chosen[place - 1];
    }
    if (place < MAX_CHOSEN)
        survey->chosen[place] = shape;
}

void kl_survey_open_round(const struct kl_plan *plan, unsigned device, uint64_t now_ns)
{
    survey->plan = plan;
    survey->in_round = true;
    survey->round++;
    survey->group = 0;
    survey->progress_ns = now_ns;
    survey->chosen_count = 0;
    for (struct kl_surveyed *shape = survey->shape; shape < survey->shape + survey->count;
         shape++) {
        if (shape->key >> DEVICE_SHIFT == device)
            offer(shape);
    }
    for (size_t index = 0; index < survey->chosen_count; index++) {
        struct kl_surveyed *shape = survey->chosen[index];
        shape->is_heavy = share_to_measure(shape) >= HEAVY_SHARE;
        shape->round = survey->round;
        shape->rounds++;
    }
}

void kl_survey_measured(struct kl_surveyed *shape, unsigned group, double ns, uint64_t now_ns)
{
    shape->ns = ns;
    shape->measured[group]++;
    survey->progress_ns = now_ns;
}

void kl_survey_waive_patching(struct kl_surveyed *shape)
{
    for (unsigned group = 0; group < survey->plan->count; group++)
        shape->measured[group] |= survey->plan->group[group].patches;
}

void kl_survey_close_round(void)
{
    survey->in_round = false;
}
