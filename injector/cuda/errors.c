#include "injector/cuda/errors.h"

#include "injector/cuda/driver.h"
#include "injector/cuda/hook.h"
#include "libkernalin/clock.h"
#include "libkernalin/format/failure.h"
#include "libkernalin/ring/compressor.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/progress/watcher.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"

/* Only a new context can have a new sticky error. */
static _Atomic uint32_t noted_epoch;

static void record_failed_call(int result)
{
    struct kl_record record = {
        .kind = KL_SYNC,
        .op = KL_SYNC_QUERY,
        .field_count = KL_SYNC_FIELDS,
        .result = (uint16_t)result,
        .device = kl_current_device(),
        .stack = kl_site_or_native(),
        .ticks = kl_ticks(),
    };
    kl_stage(KL_LOSS_DRIVER_MEMORY, &record);
}

void kl_note_error(int result, bool was_recorded)
{
    int saved_errno = 0;
    if (!(kl_error_is_sticky((unsigned)result) || kl_error_is_of_hardware((unsigned)result)) ||
        kl_session() != KL_SESSION_RECORDING || !kl_enter(&saved_errno))
        return;
    uint32_t epoch = atomic_load(&kl_context_epoch);
    if (atomic_exchange(&noted_epoch, epoch) != epoch) {
        if (!was_recorded)
            record_failed_call(result);
        kl_progress_record_at_error();
        kl_compressor_flush_soon();
    }
    kl_leave(saved_errno);
}

const struct kl_wrapper kl_wrap_query = {.instead = kl_forward};
