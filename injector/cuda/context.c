/* Hooks for contexts and synchronizations. */
#include "injector/cuda/driver.h"
#include "injector/cuda/hook.h"
#include "injector/cuda/kernels.h"
#include "libkernalin/stacks/site.h"

static void before_sync(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_or_sample();
    record->field[KL_SYNC_HANDLE] = kl_argument(call, call->hook->source_argument);
}

static void before_context(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_or_native();
    if (record->op == KL_CONTEXT_DESTROY)
        record->field[KL_VALUE] = call->word[0];
}

static void after_context(const struct kl_call *call, struct kl_record *record)
{
    if (record->result != 0)
        return;
    if (record->op != KL_CONTEXT_DESTROY)
        record->device = kl_use_device((int)call->word[call->hook->source_argument]);
    if (record->op == KL_CONTEXT_CREATE || record->op == KL_CONTEXT_RETAIN) {
        record->field[KL_VALUE] = kl_output(call, record, 0);
        return;
    }
    atomic_fetch_add(&kl_context_epoch, 1);
    kl_kernels_forget();
}

const struct kl_wrapper kl_wrap_sync = {
    .kind = KL_SYNC,
    .field_count = KL_SYNC_FIELDS,
    .before = before_sync,
};

const struct kl_wrapper kl_wrap_context = {
    .kind = KL_CONTEXT,
    .field_count = KL_VALUE_FIELDS,
    .loss_cause = KL_LOSS_DRIVER_MEMORY,
    .before = before_context,
    .after = after_context,
};
