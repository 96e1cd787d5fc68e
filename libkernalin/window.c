/* Races between threads can make a window a little longer or shorter, which harms nothing. */
#include "libkernalin/window.h"

#include "libkernalin/clock.h"
#include "libkernalin/hot.h"

#define PERIOD_NS (60 * KL_SECOND)

enum {
    WINDOW_EVENTS = 65536, /* an iteration of an 80-layer model */
    FIRST_EVENTS = 8 * WINDOW_EVENTS,
    NS_PER_EARNED_EVENT = 500000, /* about a thousand times what an event costs */
};

KL_HOT_DATA _Atomic bool kl_window_flag;

static struct {
    _Alignas(64) _Atomic int64_t spent_events;
    _Atomic int64_t closes_at; /* that many */
    _Atomic uint32_t number;
    _Atomic uint32_t requests;
    _Atomic uint64_t granted_ns;
    uint64_t start_ns;
    enum kl_shapes shapes;
} windows;

void kl_windows_start(enum kl_shapes shapes)
{
    windows.shapes = shapes;
    windows.start_ns = kl_clock_monotonic_ns();
    atomic_store(&windows.spent_events, 0);
    atomic_store(&kl_window_flag, false);
    kl_window_request();
}

enum kl_shapes kl_window_shapes(void)
{
    return windows.shapes;
}

void kl_window_request(void)
{
    uint64_t now_ns = kl_clock_monotonic_ns();
    int64_t earned = (int64_t)((now_ns - windows.start_ns) / NS_PER_EARNED_EVENT);
    int64_t closes_at = atomic_load(&windows.spent_events) + WINDOW_EVENTS;
    if (closes_at > FIRST_EVENTS + earned)
        return;
    atomic_store(&windows.closes_at, closes_at);
    atomic_store(&windows.granted_ns, now_ns);
    atomic_fetch_add(&windows.requests, 1);
    if (kl_window_is_open())
        return;
    atomic_fetch_add(&windows.number, 1);
    atomic_store(&kl_window_flag, true);
}

void kl_window_request_if_due(void)
{
    if (kl_clock_monotonic_ns() > atomic_load(&windows.granted_ns) + PERIOD_NS)
        kl_window_request();
}

void kl_window_spend(uint32_t events)
{
    if (atomic_fetch_add(&windows.spent_events, events) + events >= atomic_load(&windows.closes_at))
        atomic_store(&kl_window_flag, false);
}

uint32_t kl_window_number(void)
{
    return atomic_load(&windows.number);
}

uint32_t kl_window_requests(void)
{
    return atomic_load(&windows.requests);
}
