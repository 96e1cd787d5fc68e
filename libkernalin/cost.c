#include "libkernalin/cost.h"

#include <string.h>

#include "libkernalin/clock.h"

enum {
    MEAN_GAP = 4096,
    /* The meter's own code is out of the CPU's caches when a burst starts, and would time itself.
     */
    WARMING_EVENTS = 6,
    TIMED_EVENTS = 10,
    BURST_EVENTS = WARMING_EVENTS + TIMED_EVENTS,
    /* No event's own work takes this long. A longer time means that the thread was descheduled or
     * hit a page fault, which says nothing about the events that were not timed. */
    MOST_TYPICAL_TICKS = 20000,
    MOST_QUEUEING_TICKS = 5 * MOST_TYPICAL_TICKS,
    CALIBRATIONS = 32,
};

static struct {
    _Alignas(64) _Atomic uint64_t ticks[KL_COST_PARTS];
    uint64_t reading_ticks; /* the cost of reading the clock, which only timed events pay */
    _Atomic uint32_t entry_ticks;
} cost;

void kl_cost_open(void)
{
    for (unsigned part = 0; part < KL_COST_PARTS; part++)
        atomic_store(&cost.ticks[part], 0);
    cost.reading_ticks = UINT64_MAX;
    for (unsigned trial = 0; trial < CALIBRATIONS; trial++) {
        uint64_t first = kl_ticks_fenced();
        uint64_t mean = 0;
        for (unsigned reading = 0; reading < CALIBRATIONS; reading++)
            mean = (kl_ticks_fenced() - first) / CALIBRATIONS;
        cost.reading_ticks = mean < cost.reading_ticks ? mean : cost.reading_ticks;
    }
}

void kl_cost_set_entry_ticks(uint64_t ticks)
{
    atomic_store(&cost.entry_ticks, (uint32_t)ticks);
}

uint64_t kl_cost_entry_ticks(void)
{
    return atomic_load_explicit(&cost.entry_ticks, memory_order_relaxed);
}

uint64_t kl_cost_ticks(enum kl_cost_field part)
{
    return atomic_load_explicit(&cost.ticks[part], memory_order_relaxed);
}

__attribute__((noinline)) void kl_meter_start(enum kl_cost_field part)
{
    kl_self.meter = (struct kl_meter){.is_on = true, .part = (uint8_t)part};
    memset(kl_self.laps.ticks, 0, sizeof kl_self.laps.ticks);
    kl_self.laps.ticks[part] = (uint32_t)kl_cost_entry_ticks();
    kl_self.laps.since_ticks = kl_ticks_fenced();
}

__attribute__((noinline)) void kl_meter_lap(enum kl_cost_field next)
{
    uint64_t now = kl_ticks_fenced();
    struct kl_meter *meter = &kl_self.meter;
    int64_t lap = (int64_t)(now - kl_self.laps.since_ticks - cost.reading_ticks);
    if (meter->part < KL_COST_PARTS && lap > 0)
        kl_self.laps.ticks[meter->part] +=
            (uint32_t)(lap < MOST_TYPICAL_TICKS ? lap : MOST_TYPICAL_TICKS);
    meter->part = (uint8_t)next;
    kl_self.laps.since_ticks = now;
}

/* A timed event stands for its share of the burst and of the gap before that. */
static void add_laps(const struct kl_laps *laps)
{
    for (unsigned part = 0; part < KL_COST_PARTS; part++) {
        uint64_t ticks = (uint64_t)laps->ticks[part] * (laps->gap + BURST_EVENTS) / TIMED_EVENTS;
        if (ticks)
            atomic_fetch_add_explicit(&cost.ticks[part], ticks, memory_order_relaxed);
    }
}

__attribute__((noinline)) void kl_meter_stop(void)
{
    struct kl_laps *laps = &kl_self.laps;
    kl_meter_lap(KL_COST_PARTS);
    kl_self.meter.is_on = false;
    if (laps->event++ >= WARMING_EVENTS)
        add_laps(laps);
    if (laps->event < BURST_EVENTS)
        return;
    /* The gaps are random, or they could fall in step with a loop. They start short, so that a
     * thread with few events is counted too. */
    uint32_t most = laps->gap < MEAN_GAP / 16 ? 4 * (laps->gap + BURST_EVENTS) : 2 * MEAN_GAP;
    kl_self.random = kl_hash_mix(kl_self.random, kl_self.last_ticks);
    laps->event = 0;
    laps->gap = (uint32_t)(kl_self.random % most);
    kl_self.meter.countdown = (int32_t)laps->gap;
}

/* A mark or an event that takes long has waited for room in the GPU's queue, as the job's next
 * launch would have. */
void kl_cost_slow_path(enum kl_cost_field part, uint64_t since_ticks)
{
    uint64_t now = kl_ticks();
    if (now <= since_ticks)
        return;
    bool has_waited = part == KL_COST_TIMING && now - since_ticks > MOST_QUEUEING_TICKS;
    atomic_fetch_add_explicit(&cost.ticks[part],
                              has_waited ? MOST_TYPICAL_TICKS : now - since_ticks,
                              memory_order_relaxed);
    kl_self.laps.since_ticks += now - since_ticks;
}
