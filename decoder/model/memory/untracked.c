#include "decoder/model/memory/untracked.h"

#include "decoder/base/units.h"

/* A sample is dated by its start, and NVML takes up to about 10 ms to answer. */
#define READING_NS (25 * KL_MS)
/* A library loads its code when its handle is made, some time before its first kernel runs. */
#define LOADING_NS (2 * KL_SECOND)
#define MAX_BYTES ((uint64_t)1 << 56)

void kl_untracked_note_call(struct kl_untracked *untracked, const struct kl_event *event)
{
    untracked->changed_ns = event->ns;
    if (event->ns - event->duration_ns < untracked->waiting.first_ns + READING_NS)
        untracked->has_waiting = false;
}

static int64_t remainder_before(const struct kl_untracked *untracked, int64_t ns)
{
    for (size_t index = untracked->readings.count; index--;) {
        if (untracked->readings.item[index].first_ns <= ns)
            return untracked->readings.item[index].remainder_bytes;
    }
    return 0;
}

/* The context is what the first sample shows, and what is added while code is being loaded. Any
 * other growth is left in the remainder, where it can be seen. */
static void split(const struct kl_untracked *untracked, struct kl_untracked_reading *reading)
{
    size_t count = untracked->readings.count;
    int64_t own = reading->context_bytes;
    if (count && untracked->readings.item[count - 1].knows_process && reading->knows_process) {
        const struct kl_untracked_reading *last = &untracked->readings.item[count - 1];
        int64_t loaded = own - remainder_before(untracked, reading->first_ns - LOADING_NS);
        bool has_loaded = untracked->loaded_ns > last->last_ns && loaded > last->context_bytes;
        reading->context_bytes = has_loaded ? loaded : last->context_bytes;
    }
    if (reading->context_bytes < 0)
        reading->context_bytes = 0;
    reading->remainder_bytes = own - reading->context_bytes;
}

int64_t kl_untracked_finish(struct kl_untracked *untracked)
{
    struct kl_untracked_reading reading = untracked->waiting;
    size_t count = untracked->readings.count;
    struct kl_untracked_reading *last = count ? &untracked->readings.item[count - 1] : NULL;
    if (!untracked->has_waiting)
        return -1;
    untracked->has_waiting = false;
    split(untracked, &reading);
    if (count && last->context_bytes == reading.context_bytes &&
        last->remainder_bytes == reading.remainder_bytes &&
        last->neighbour_bytes == reading.neighbour_bytes)
        last->last_ns = reading.last_ns;
    else
        *KL_PUSH(&untracked->readings) = reading;
    int64_t all = reading.context_bytes + reading.remainder_bytes + reading.neighbour_bytes;
    return all > 0 ? all : 0;
}

int64_t kl_untracked_sample(struct kl_untracked *untracked, const struct kl_event *event,
                            uint64_t held_bytes)
{
    int64_t previous_bytes = kl_untracked_finish(untracked);
    uint64_t used = event->record.field[KL_SAMPLE_USED_BYTES];
    uint64_t own = event->record.field[KL_SAMPLE_PROCESS_BYTES];
    bool knows_process = own < MAX_BYTES;
    if (used > MAX_BYTES || held_bytes > MAX_BYTES || (knows_process && own > used) ||
        event->ns - untracked->changed_ns < KL_MS)
        return previous_bytes;
    untracked->has_waiting = true;
    untracked->waiting = (struct kl_untracked_reading){
        .first_ns = event->ns,
        .last_ns = event->ns,
        .context_bytes = (int64_t)(knows_process ? own : used) - (int64_t)held_bytes,
        .neighbour_bytes = knows_process ? (int64_t)(used - own) : 0,
        .knows_process = knows_process,
    };
    return previous_bytes;
}

const struct kl_untracked_reading *kl_reading_near(const struct kl_untracked *untracked, int64_t ns)
{
    const struct kl_untracked_reading *before = NULL;
    for (size_t index = 0; index < untracked->readings.count; index++) {
        const struct kl_untracked_reading *reading = &untracked->readings.item[index];
        if (reading->first_ns > ns)
            return before && ns - before->last_ns <= reading->first_ns - ns ? before : reading;
        before = reading;
    }
    return before;
}
