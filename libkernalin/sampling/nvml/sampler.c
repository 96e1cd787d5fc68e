#include "libkernalin/sampling/nvml/sampler.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/compressor.h"
#include "libkernalin/ring/header_stats.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/nvml/nvml.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/symbols.h"

#define PERIOD_NS (200 * KL_MS) /* GPM wants over 100 ms between samples */
/* While the host is quiet, samples grow sparser, or a long hang would wrap its own cause out of the
 * ring. They lie this part of the quiet time apart, so each doubling of it adds 44. */
#define QUIET_PART 64
#define HOLD_WAIT_NS (2 * KL_SECOND)
#define LOAD_WAIT_NS (30 * KL_SECOND) /* loading is slow where many processes start together */

static struct {
    _Atomic uint64_t wanted; /* a bit for each device, set after its uuid */
    _Atomic bool started;
    _Atomic bool is_loading;
    _Atomic bool stopping;
    bool disabled;
    uint64_t opened;
    char uuid[KL_MAX_DEVICES][KL_UUID_TEXT_BYTES];
    struct kl_nvml_device device[KL_MAX_DEVICES];
    uint64_t sampled_ticks[KL_MAX_DEVICES];
    uint64_t staged_ns[KL_MAX_DEVICES];
} sampler;

/* Held while the thread is inside NVML. */
static pthread_mutex_t nvml_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread bool holds_lock __attribute__((tls_model("initial-exec")));
static __thread bool is_paused __attribute__((tls_model("initial-exec")));
static __thread unsigned pauses __attribute__((tls_model("initial-exec")));

/* Bounded: a hung NVML must not hang the host's fork or exit with it. */
void kl_sampler_hold(void)
{
    if (!atomic_load(&sampler.started) || kl_self.busy || pauses)
        return;
    struct timespec deadline = kl_deadline(CLOCK_REALTIME, HOLD_WAIT_NS);
    holds_lock = pthread_mutex_timedlock(&nvml_lock, &deadline) == 0;
}

void kl_sampler_release(void)
{
    if (holds_lock)
        pthread_mutex_unlock(&nvml_lock);
    holds_lock = false;
}

/* While NVML starts it holds the driver's initialization lock, and it never releases that lock if
 * CUPTI attaches meanwhile. The host's next cuInit would then hang. */
bool kl_sampler_pause(void)
{
    uint64_t until_ns = kl_clock_ns(CLOCK_MONOTONIC) + LOAD_WAIT_NS;
    if (pauses++)
        return true;
    while (atomic_load(&sampler.is_loading) && kl_clock_ns(CLOCK_MONOTONIC) < until_ns)
        kl_nap(KL_MS);
    struct timespec deadline = kl_deadline(CLOCK_REALTIME, HOLD_WAIT_NS);
    is_paused = pthread_mutex_timedlock(&nvml_lock, &deadline) == 0;
    return is_paused;
}

void kl_sampler_resume(void)
{
    if (--pauses == 0 && is_paused) {
        is_paused = false;
        pthread_mutex_unlock(&nvml_lock);
    }
}

void kl_sampler_forget(void)
{
    memset(&sampler, 0, sizeof sampler);
    nvml_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    holds_lock = false;
    is_paused = false;
}

static void stop(void)
{
    atomic_store(&sampler.stopping, true);
    kl_sampler_hold();
    kl_sampler_release();
}

static void note_no_samples(const char *why)
{
    char note[128];
    snprintf(note, sizeof note, "no NVML samples: %s", why);
    kl_state_fact(KL_FACT_NOTE, note);
}

static void record_faults(unsigned index)
{
    struct kl_record fault = {
        .kind = KL_GPU_FAULT,
        .field_count = KL_VALUE_FIELDS,
        .device = (uint8_t)index,
    };
    while (kl_nvml_next_fault(&sampler.device[index], &fault)) {
        fault.ticks = kl_ticks();
        kl_stage(KL_LOSS_CALLS, &fault);
        kl_compressor_flush_soon();
    }
}

static void sample(unsigned index)
{
    struct kl_nvml_device *device = &sampler.device[index];
    if (!(sampler.opened >> index & 1) && !kl_nvml_open(device, sampler.uuid[index]))
        note_no_samples("NVML does not list this GPU");
    sampler.opened |= 1ULL << index;
    if (!device->handle)
        return;
    struct kl_record record = {
        .kind = KL_SAMPLE,
        .field_count = KL_SAMPLE_FIELDS,
        .device = (uint8_t)index,
        .ticks = kl_ticks(),
    };
    uint64_t *previous = &sampler.sampled_ticks[index];
    record.duration = *previous ? record.ticks - *previous : 0;
    *previous = record.ticks;
    kl_nvml_read(device, record.field);
    record_faults(index);
    uint64_t now_ns = kl_clock_ns(CLOCK_MONOTONIC);
    if (now_ns - sampler.staged_ns[index] < kl_header_stats_quiet_ns() / QUIET_PART)
        return;
    sampler.staged_ns[index] = now_ns;
    kl_stage(KL_LOSS_CALLS, &record);
}

static bool load(void)
{
    pthread_mutex_lock(&nvml_lock);
    const char *failure =
        atomic_load(&sampler.stopping) ? "the process ended" : kl_nvml_load(kl_symbol_in);
    /* Registered again, so that `stop` also runs before the exit handlers that NVML has just
     * registered. */
    if (!failure)
        atexit(stop);
    atomic_store(&sampler.is_loading, false);
    pthread_mutex_unlock(&nvml_lock);
    if (failure && !atomic_load(&sampler.stopping))
        note_no_samples(failure);
    return !failure;
}

static void *run(void *unused)
{
    kl_self.busy = true;
    for (bool going = load(); going;) {
        pthread_mutex_lock(&nvml_lock);
        going = !atomic_load(&sampler.stopping);
        uint64_t due = going && kl_session() == KL_SESSION_RECORDING ? sampler.wanted : 0;
        for (; due; due &= due - 1)
            sample((unsigned)__builtin_ctzll(due));
        pthread_mutex_unlock(&nvml_lock);
        nanosleep(&(struct timespec){.tv_nsec = PERIOD_NS}, NULL);
    }
    return unused;
}

void kl_sampler_disable(void)
{
    sampler.disabled = true;
}

void kl_sampler_watch(unsigned device, const char uuid[KL_UUID_TEXT_BYTES])
{
    if (sampler.disabled) {
        note_no_samples("KERNALIN_NVML is off");
        return;
    }
    memcpy(sampler.uuid[device], uuid, KL_UUID_TEXT_BYTES);
    atomic_fetch_or(&sampler.wanted, 1ULL << device);
    if (atomic_exchange(&sampler.started, true))
        return;
    atexit(stop);
    atomic_store(&sampler.is_loading, true);
    if (kl_spawn("kernalin-nvml", run))
        return;
    atomic_store(&sampler.is_loading, false);
    note_no_samples("no thread could be started");
}
