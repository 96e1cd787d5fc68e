#include "libkernalin/session.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/config.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/identity.h"
#include "libkernalin/loader.h"
#include "libkernalin/ring/compressor.h"
#include "libkernalin/ring/fault_guard.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/host_memory.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/counters/counters.h"
#include "libkernalin/sampling/nvml/sampler.h"
#include "libkernalin/sampling/progress/marks.h"
#include "libkernalin/sampling/stalls/stalls.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/sampling/timing/timing.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/ranges.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/thread.h"
#include "libkernalin/window.h"

__thread struct kl_thread kl_self;
KL_HOT_DATA _Atomic int kl_session_state;
KL_HOT_DATA uint32_t kl_session_generation = 1;

/* Lock order: this, then the dictionary's. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;

/* Only the status: the host may still crash or hang in a later handler. */
static void note_exit_status(int status, void *unused)
{
    (void)unused;
    if (!kl_file_is_mine())
        return;
    KL_GUARD_FAULTS();
    kl_file_set_exit_status(status);
}

static bool open_recording(void)
{
    static struct kl_config config;
    struct kl_identity identity;
    if (!kl_config_read(&config))
        return false;
    kl_identify(&identity);
    if (!kl_file_create(&config, &identity))
        return false;
    on_exit(note_exit_status, NULL);
    if (config.without_nvml)
        kl_sampler_disable();
    kl_timing_open(!config.without_timing);
    kl_marks_open(config.progress_marks);
    kl_timeline_open(config.mode != KL_MODE_FLIGHT);
    kl_counters_open(&config);
    kl_ranges_open();
    kl_windows_start(config.shapes);
    if (kl_staging_open() && kl_dictionary_open() && kl_site_open()) {
        kl_budget_open(&config);
        if (kl_compressor_start()) {
            kl_stalls_start(!config.without_stack_samples);
            return true;
        }
    }
    kl_say("not recording: the recorder could not allocate memory or start a thread (%s)",
           strerror(errno));
    kl_session_abandon();
    return false;
}

bool kl_session_start(void)
{
    if (kl_session() != KL_SESSION_IDLE)
        return kl_session() == KL_SESSION_RECORDING;
    /* Another library's constructor may use CUDA before ours has run. */
    if (kl_config_is_disabled()) {
        atomic_store(&kl_session_state, KL_SESSION_OVER);
        return false;
    }
    KL_DEFER_CANCELLATION();
    kl_clock_init();
    kl_fault_guard_prepare();
    kl_site_prepare();
    kl_stalls_prepare();
    pthread_mutex_lock(&start_lock);
    if (kl_session() == KL_SESSION_IDLE) {
        int idle = KL_SESSION_IDLE;
        int next = open_recording() ? KL_SESSION_RECORDING : KL_SESSION_OVER;
        atomic_compare_exchange_strong(&kl_session_state, &idle, next);
    }
    pthread_mutex_unlock(&start_lock);
    return kl_session() == KL_SESSION_RECORDING;
}

void kl_session_abandon(void)
{
    atomic_store(&kl_session_state, KL_SESSION_OVER);
    KL_GUARD_FAULTS();
    kl_file_set_state(KL_FILE_STOPPED);
    kl_file_publish_header();
    kl_stalls_stop();
}

static bool is_recording_here(void)
{
    return kl_session() == KL_SESSION_RECORDING && kl_file_is_mine();
}

void kl_session_mark_exit(int status)
{
    if (!is_recording_here())
        return;
    note_exit_status(status, NULL);
    kl_session_mark_leaving();
}

void kl_session_mark_signal(int signal)
{
    if (!is_recording_here())
        return;
    KL_GUARD_FAULTS();
    kl_file_set_signal(signal);
    kl_file_await_ending();
}

void kl_session_mark_leaving(void)
{
    if (!is_recording_here())
        return;
    KL_GUARD_FAULTS();
    kl_file_set_state(KL_FILE_EXITED);
    kl_file_await_ending();
}

void kl_session_mark_staying(void)
{
    if (!is_recording_here())
        return;
    KL_GUARD_FAULTS();
    if (!kl_file.header->exit_mark)
        kl_file_set_state(KL_FILE_RECORDING);
}

static void before_fork(void)
{
    kl_sampler_hold();
    kl_loader_hold();
}

static void after_fork(void)
{
    kl_loader_release();
    kl_sampler_release();
}

/* Only other libraries' locks are waited for around a fork. The child throws away everything of
 * ours that another thread could have been changing, and begins afresh if it comes to use CUDA. */
static void restart_in_child(void)
{
    KL_DEFER_CANCELLATION();
    int saved_errno = errno;
    atomic_store(&kl_session_state, KL_SESSION_IDLE);
    kl_session_generation++;
    start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    kl_loader_forget();
    kl_file_forget();
    kl_host_memory_forget();
    kl_sampler_forget();
    kl_timeline_forget();
    kl_perfmon_forget();
    kl_stalls_forget();
    kl_clock_restart();
    /* A fork from inside a hook, by a signal handler, returns into a write to the old block. */
    if (kl_self.busy)
        atomic_store(&kl_session_state, KL_SESSION_OVER);
    else
        memset(&kl_self, 0, sizeof kl_self);
    errno = saved_errno;
}

static __attribute__((constructor)) void on_load(void)
{
    int saved_errno = errno;
    if (kl_config_is_disabled()) {
        atomic_store(&kl_session_state, KL_SESSION_OVER);
    } else {
        kl_config_note_start_folder();
        kl_note_stderr();
        pthread_atfork(before_fork, after_fork, restart_in_child);
    }
    errno = saved_errno;
}

/* A destructor runs after the host's atexit handlers, so their CUDA calls are still recorded. */
static __attribute__((destructor)) void on_unload(void)
{
    KL_DEFER_CANCELLATION();
    int saved_errno = errno;
    if (atomic_exchange(&kl_session_state, KL_SESSION_OVER) == KL_SESSION_RECORDING &&
        kl_file_is_mine()) {
        KL_GUARD_FAULTS();
        kl_file_set_state(KL_FILE_EXITED);
        kl_stalls_finish();
        kl_compressor_finish();
    }
    errno = saved_errno;
}
