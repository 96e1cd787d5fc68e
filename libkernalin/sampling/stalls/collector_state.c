#include "libkernalin/sampling/stalls/collector_state.h"

#include "libkernalin/sampling/stalls/python_stack.h"
#include "libkernalin/sampling/stalls/safe_copy.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_gc.h"

enum {
    ITEM_BYTES = 24, /* of a generation, and of its statistics before 3.15 */
    THRESHOLD_IN_ITEM = 16,
    /* From the flag: these two take in every shape. */
    FIRST = -192,
    END = 64,
    INCREMENTAL_MINOR = 14,
};

/* From 3.15 each generation has a ring of its latest collections' statistics, and then an index. */
enum {
    FIRST_MINOR_WITH_RINGS = 15,
    ENTRY_WORDS = 8,
    COLLECTIONS_IN_ENTRY = 2,
    YOUNG_ENTRIES = 11,
    OLD_ENTRIES = 3,
};

enum {
    OLDEST = KL_GENERATIONS - 1,
    /* A full collection waits until the oldest generation has grown by this part. */
    GROWTH_PART = 4,
};

/* From 3.11 the state is in static memory, and a poll needs no system call. */
static bool copy_state(const char *flag, uint64_t *words, size_t count)
{
    if (kl_python_gc.is_finalizing)
        return kl_python_can_be_copied() &&
               kl_safe_copy(words, flag + FIRST, count * sizeof *words);
    for (size_t word = 0; word < count; word++)
        words[word] = ((const volatile uint64_t *)(flag + FIRST))[word];
    return true;
}

/* The rings are on the heap. In a free-threaded build each has one entry. */
static bool read_rings(const char *rings, struct kl_collector_state *state)
{
    uint64_t words[(YOUNG_ENTRIES + 2 * OLD_ENTRIES) * ENTRY_WORDS + KL_GENERATIONS];
    bool is_free_threaded = kl_python_build().layout->header_growth;
    size_t bytes =
        is_free_threaded ? sizeof *words * KL_GENERATIONS * (ENTRY_WORDS + 1) : sizeof words;
    if (!kl_python_can_be_copied() || !kl_safe_copy(words, rings, bytes))
        return false;
    const uint64_t *entry = words;
    for (int index = 0; index < KL_GENERATIONS; index++, entry++) {
        int64_t *most = &state->generation[index].collections;
        int left = is_free_threaded ? 1 : index ? OLD_ENTRIES : YOUNG_ENTRIES;
        for (*most = 0; left--; entry += ENTRY_WORDS)
            *most = (int64_t)entry[COLLECTIONS_IN_ENTRY] > *most
                        ? (int64_t)entry[COLLECTIONS_IN_ENTRY]
                        : *most;
    }
    return true;
}

bool kl_collector_state_read(struct kl_collector_state *state)
{
    const char *live = (const char *)__atomic_load_n(&kl_python_gc.collecting, __ATOMIC_ACQUIRE);
    uint64_t words[(END - FIRST) / sizeof(uint64_t)];
    if (!live || !copy_state(live, words, sizeof words / sizeof *words) || !kl_python_is_running())
        return false;
    const struct kl_gc_shape *shape = kl_python_gc.shape;
    const char *flag = (const char *)words - FIRST;
    int minor = kl_python_build().layout->minor;
    for (long index = 0; index < KL_GENERATIONS; index++) {
        uint64_t both =
            kl_word_at(flag, shape->generations + index * ITEM_BYTES + THRESHOLD_IN_ITEM);
        state->generation[index] = (struct kl_generation){
            (int32_t)both, (int32_t)(both >> 32),
            (int64_t)kl_word_at(flag, shape->statistics + index * ITEM_BYTES)};
    }
    if (minor >= FIRST_MINOR_WITH_RINGS &&
        !read_rings(kl_pointer_at(flag, shape->statistics), state))
        return false;
    state->is_collecting = (uint32_t)kl_word_at(flag, 0) != 0;
    state->is_enabled =
        (uint32_t)kl_word_at(flag, shape->enabled) && state->generation[0].threshold;
    state->is_incremental = minor == INCREMENTAL_MINOR && !state->generation[OLDEST].threshold;
    state->old_objects = (int64_t)kl_word_at(flag, shape->old_objects);
    state->pending_objects = (int64_t)kl_word_at(flag + shape->old_objects, sizeof(int64_t));
    return true;
}

static int64_t ended_between(const struct kl_collector_state *earlier,
                             const struct kl_collector_state *later, int generation)
{
    return later->generation[generation].collections - earlier->generation[generation].collections;
}

int64_t kl_collections_between(const struct kl_collector_state *earlier,
                               const struct kl_collector_state *later)
{
    int64_t count = 0;
    for (int generation = 0; generation < KL_GENERATIONS; generation++)
        count += ended_between(earlier, later, generation);
    return count;
}

/* -1 if no collection ended in between. */
static int oldest_collected(const struct kl_collector_state *earlier,
                            const struct kl_collector_state *later)
{
    int generation = OLDEST;
    while (generation >= 0 && !ended_between(earlier, later, generation))
        generation--;
    return generation;
}

/* A collection clears the counts up to its own generation, and adds one to the next. */
int kl_generation_collected(const struct kl_collector_state *during,
                            const struct kl_collector_state *after)
{
    int generation = 0;
    while (generation < OLDEST && !during->generation[generation + 1].count)
        generation++;
    if (!during->is_incremental && ended_between(during, after, generation))
        return generation;
    int oldest = oldest_collected(during, after);
    for (int younger = 0; younger < oldest && !during->is_incremental; younger++) {
        if (ended_between(during, after, younger))
            return -1;
    }
    return oldest;
}

/* A full collection clears the number of pending objects about halfway through. If it was first
 * seen after that, the number is known only if no collection has added to it unseen. */
static bool had_grown_enough(const struct kl_collector_state *before,
                             const struct kl_collector_state *during)
{
    const struct kl_collector_state *known = during->pending_objects ? during : before;
    if (known == before && ended_between(before, during, OLDEST - 1))
        return true;
    return known->pending_objects >= known->old_objects / GROWTH_PART;
}

/* A collection clears its generation's count as it begins, so that is worked out from the previous
 * poll. The youngest generation's cannot be, and its collections count as due. */
bool kl_collection_was_due(const struct kl_collector_state *before,
                           const struct kl_collector_state *during, int generation)
{
    /* The first releases of 3.14 count their automatic increments as generation 1. */
    if (during->is_incremental)
        return generation == 1;
    if (generation == 0)
        return true;
    int64_t count = ended_between(before, during, generation - 1);
    if (oldest_collected(before, during) < generation)
        count += before->generation[generation].count;
    return count > during->generation[generation].threshold &&
           (generation < OLDEST || had_grown_enough(before, during));
}
