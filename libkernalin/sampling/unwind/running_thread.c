#include <asm/perf_regs.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/sampling/stalls/safe_copy.h"
#include "libkernalin/sampling/unwind/modules.h"
#include "libkernalin/sampling/unwind/thread_state.h"

enum {
    RING_BYTES = 64 << 10,  /* a whole number of pages, of any size */
    STACK_BYTES = 48 << 10, /* the ring holds one sample, so that later ticks copy nothing */
    PERIOD_NS = 100 * 1000,
    MAX_WAIT_NS = 1000 * 1000,
    /* Moving the event changes the host's mappings, so two threads must not take rapid turns. */
    MIN_STAY_NS = 50 * 1000 * 1000,
};

struct sample {
    struct perf_event_header header;
    uint64_t abi;
    uint64_t registers[KL_OTHER_REGISTER];
    uint64_t stack_bytes;
    uint8_t stack[STACK_BYTES];
    uint64_t copied_bytes;
};

/* The one event has no descriptor that the host could close or inherit. Its mapping keeps it alive,
 * and prctl switches it, which touches only events that the calling thread made. */
static struct {
    struct perf_event_mmap_page *page;
    pid_t tid;
    uint64_t opened_ns;
    const char *refusal;
} event;

static size_t mapped_bytes(void)
{
    return (size_t)getpagesize() + RING_BYTES;
}

static void open_event(pid_t tid)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof attributes,
        .config = PERF_COUNT_SW_TASK_CLOCK,
        .sample_period = PERIOD_NS,
        .sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = KL_PERF_REGISTERS,
        .sample_stack_user = STACK_BYTES,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .mmap = 1,
    };
    int fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (fd < 0) {
        if (errno != ESRCH && errno != EMFILE && errno != ENFILE && errno != ENOMEM)
            event.refusal = "perf_event_open was refused; it needs kernel.perf_event_paranoid <= 2";
        return;
    }
    void *page = mmap(NULL, mapped_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    uint64_t id = 0;
    /* The host may have replaced the descriptor meanwhile. */
    bool is_ours = ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0;
    if (is_ours)
        close(fd);
    if (page != MAP_FAILED && !is_ours)
        munmap(page, mapped_bytes());
    else if (page != MAP_FAILED)
        event.page = page;
}

static bool attach_to(pid_t tid, uint64_t now_ns)
{
    /* A filter cannot be read, and may kill for these calls rather than refuse them. */
    if (kl_safe_copy_saw_filter())
        event.refusal = "perf_event_open is not tried under a seccomp filter";
    if (event.refusal)
        return false;
    if (event.page && event.tid == tid)
        return true;
    if (now_ns - event.opened_ns < MIN_STAY_NS)
        return false;
    if (event.page)
        munmap(event.page, mapped_bytes());
    event.page = NULL;
    event.tid = tid;
    event.opened_ns = now_ns;
    open_event(tid);
    return event.page != NULL;
}

static uint64_t ring_head(void)
{
    return __atomic_load_n(&event.page->data_head, __ATOMIC_ACQUIRE);
}

static void copy_from_ring(uint64_t position, void *into, size_t bytes)
{
    const uint8_t *ring = (const uint8_t *)event.page + getpagesize();
    size_t offset = position % RING_BYTES;
    size_t first = bytes < RING_BYTES - offset ? bytes : RING_BYTES - offset;
    memcpy(into, ring + offset, first);
    memcpy((uint8_t *)into + first, ring, bytes - first);
}

/* False also if the thread mapped code before the sample, which may have replaced a module. */
static bool read_sample(uint64_t position, struct sample *sample)
{
    copy_from_ring(position, &sample->header, sizeof sample->header);
    if (position < ring_head() && sample->header.type == PERF_RECORD_LOST)
        position += sample->header.size;
    if (position + sizeof *sample > ring_head())
        return false;
    copy_from_ring(position, sample, sizeof *sample);
    return sample->header.type == PERF_RECORD_SAMPLE && sample->header.size == sizeof *sample &&
           sample->abi == PERF_SAMPLE_REGS_ABI_64 && sample->copied_bytes <= STACK_BYTES;
}

bool kl_running_state(pid_t tid, struct kl_thread_state *state)
{
    static struct sample sample;
    uint64_t deadline_ns = kl_clock_ns(CLOCK_MONOTONIC) + MAX_WAIT_NS;
    /* An open can take many milliseconds, and the stall may be over by then. */
    if (!attach_to(tid, deadline_ns - MAX_WAIT_NS) || kl_clock_ns(CLOCK_MONOTONIC) > deadline_ns)
        return false;
    uint64_t start = ring_head();
    __atomic_store_n(&event.page->data_tail, start, __ATOMIC_RELEASE);
    prctl(PR_TASK_PERF_EVENTS_ENABLE, 0, 0, 0, 0);
    kl_modules_check();
    bool was_checked_first = ring_head() == start;
    while (ring_head() == start && kl_clock_ns(CLOCK_MONOTONIC) < deadline_ns)
        kl_nap(PERIOD_NS);
    prctl(PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0);
    if (!was_checked_first || !read_sample(start, &sample))
        return false;
    *state = (struct kl_thread_state){
        .copy = sample.stack,
        .copy_start = sample.registers[KL_SP],
        .copy_bytes = sample.copied_bytes,
    };
    memcpy(state->registers, sample.registers, sizeof sample.registers);
    return true;
}

const char *kl_running_state_refusal(void)
{
    return event.refusal;
}

/* A child does not inherit the mapping. */
void kl_running_state_forget(void)
{
    event.page = NULL;
}
