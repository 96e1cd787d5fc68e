#include "libkernalin/sampling/stalls/collections.h"

#include "libkernalin/clock.h"
#include "libkernalin/format/cpu_activity.h"
#include "libkernalin/host.h"
#include "libkernalin/sampling/stalls/collector_state.h"
#include "libkernalin/sampling/stalls/python_stack.h"

/* A collection began between two polls. After a long gap it is taken to have begun late, so that a
 * short one is never reported as long. */
#define MOST_UNSEEN_NS KL_MS

enum {
    /* The stack is read again if the collection lasts: the first reading may have come after its
     * end, or within a callback or a finalizer. */
    STACK_READINGS = 3
};

static struct {
    struct kl_collector_state previous;
    bool has_previous;
    struct collection {
        uint64_t begin_ticks; /* 0 if none is running */
        struct kl_collector_state before;
        struct kl_collector_state during;
        uint32_t stack;
        unsigned stack_depth;
        unsigned readings;
        unsigned sightings;
    } running;
    struct kl_sampled_stack stack;
} * self;

bool kl_collections_open(void)
{
    self = kl_pages(sizeof *self);
    if (self)
        self->has_previous = kl_collector_state_read(&self->previous);
    return self != NULL;
}

static bool is_still_running(const struct kl_collector_state *now)
{
    return now->is_collecting && !kl_collections_between(&self->running.during, now);
}

/* The collector's thread holds the GIL, unless a finalizer has released it. Without a GIL, it is
 * the only one that runs once the others have stopped. */
static void read_stack(void)
{
    struct collection *running = &self->running;
    struct kl_collector_state after;
    uint32_t stack = 0;
    if (running->readings == STACK_READINGS || !kl_python_can_be_copied())
        return;
    struct kl_python_thread collector = kl_python_gil_holder();
    running->readings += collector.state != NULL;
    kl_python_stack_read(collector, &self->stack, &stack);
    if (!stack || !kl_collector_state_read(&after) || !is_still_running(&after))
        return;
    if (!running->stack || self->stack.depth < running->stack_depth) {
        running->stack = stack;
        running->stack_depth = self->stack.depth;
    }
}

/* One sighting among other collections may be of one's tail, and the counters of another. */
static bool was_called(const struct kl_collector_state *after, int generation)
{
    const struct collection *running = &self->running;
    if (!running->during.is_enabled)
        return true;
    bool is_clear = running->sightings > 1 || kl_collections_between(&running->before, after) == 1;
    return is_clear && generation >= 0 &&
           !kl_collection_was_due(&running->before, &running->during, generation);
}

/* The statistics are updated before the callbacks run. So a flag that falls with no change in them
 * was the tail of a collection that is already counted. */
static void record(const struct kl_collector_state *after, uint64_t end_ticks)
{
    const struct collection *running = &self->running;
    if (!kl_collections_between(&running->during, after))
        return;
    int generation = kl_generation_collected(&self->previous, after);

    struct kl_record work = {
        .kind = KL_CPU_WORK,
        .op = was_called(after, generation) ? KL_CPU_GC_CALLED : KL_CPU_GC,
        .field_count = KL_VALUE_FIELDS,
        .device = KL_NO_DEVICE,
        .ticks = kl_ticks_in_order(end_ticks),
        .duration = end_ticks - running->begin_ticks,
        .stack = running->stack,
        .field[KL_VALUE] = generation < 0 ? KL_UNKNOWN : (uint64_t)generation,
    };
    kl_stage(KL_LOSS_CALLS, &work);
}

static void begin(const struct kl_poll *poll, const struct kl_collector_state *now)
{
    uint64_t unseen_ticks = (poll->ticks - poll->previous_ticks) / 2;
    uint64_t most_ticks = kl_poll_ticks(poll, MOST_UNSEEN_NS);
    self->running = (struct collection){
        .begin_ticks = poll->ticks - (unseen_ticks < most_ticks ? unseen_ticks : most_ticks),
        .before = self->previous,
        .during = *now,
    };
}

bool kl_collections_poll(const struct kl_poll *poll)
{
    struct kl_collector_state now = {0};
    bool is_known = kl_collector_state_read(&now);
    if (self->running.begin_ticks && !(is_known && is_still_running(&now))) {
        if (is_known)
            record(&now, poll->previous_ticks);
        self->running.begin_ticks = 0;
    }
    if (is_known && now.is_collecting && self->has_previous && !self->running.begin_ticks)
        begin(poll, &now);
    if (self->running.begin_ticks) {
        self->running.sightings++;
        read_stack();
    }
    self->previous = now;
    self->has_previous = is_known;
    return is_known && now.is_collecting;
}
