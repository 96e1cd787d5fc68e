/* Hooks for contexts and synchronizations. */
#include "injector/cuda/driver.h"
#include "injector/cuda/hook.h"
#include "injector/cuda/kernels.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/site.h"

static void before_sync(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_or_sample();
    record->field[KL_SYNC_HANDLE] = kl_argument(call, call->hook->source_argument);
}

/* A retain that overlaps a release may start the context again before the driver is asked whether
 * the release ended it. Each of the two calls looks for the other, so at least one notices. */
static _Atomic int retains_in_progress;
static _Atomic int releases_in_progress;
static _Atomic uint64_t primary_contexts[KL_MAX_DEVICES];

static void before_context(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_or_native();
    if (call->hook->op == KL_CONTEXT_DESTROY)
        record->field[KL_VALUE] = call->word[0];
    else if (call->hook->op == KL_CONTEXT_RETAIN)
        retains_in_progress++;
    else if (call->hook->op == KL_CONTEXT_RELEASE)
        releases_in_progress++;
}

static bool retain_may_hide_an_end(const struct kl_record *record)
{
    if (record->device < KL_MAX_DEVICES)
        primary_contexts[record->device] = record->field[KL_VALUE];
    return releases_in_progress > 0;
}

/* Only the last release ends the context, and only its record names that context. */
static bool release_may_have_ended(struct kl_record *record)
{
    unsigned flags = 0;
    int is_active = 0;
    if (record->device >= KL_MAX_DEVICES || !kl_driver()->primary_state ||
        kl_driver()->primary_state(record->device, &flags, &is_active) != 0)
        return true;
    if (!is_active)
        record->field[KL_VALUE] = primary_contexts[record->device];
    return !is_active || retains_in_progress > 0;
}

/* Returns whether a context may have ended. */
static bool describe_success(const struct kl_call *call, struct kl_record *record)
{
    unsigned op = call->hook->op;
    if (op != KL_CONTEXT_DESTROY)
        record->device = kl_use_device((int)call->word[call->hook->source_argument]);
    if (op == KL_CONTEXT_CREATE || op == KL_CONTEXT_RETAIN)
        record->field[KL_VALUE] = kl_output(call, record, 0);
    if (op == KL_CONTEXT_RETAIN)
        return retain_may_hide_an_end(record);
    return op == KL_CONTEXT_RELEASE ? release_may_have_ended(record) : op != KL_CONTEXT_CREATE;
}

static void after_context(const struct kl_call *call, struct kl_record *record)
{
    if (record->result == 0 && describe_success(call, record)) {
        atomic_fetch_add(&kl_context_epoch, 1);
        kl_kernels_forget();
    }
    if (call->hook->op == KL_CONTEXT_RETAIN)
        retains_in_progress--;
    else if (call->hook->op == KL_CONTEXT_RELEASE)
        releases_in_progress--;
}

static int create_green_context(const struct kl_call *call)
{
    int result = kl_forward(call);
    int saved_errno = 0;
    if (result != 0 || !kl_enter(&saved_errno))
        return result;
    if (kl_session_start())
        kl_state_fact(KL_FACT_GREEN_CONTEXTS, "created");
    kl_leave(saved_errno);
    return result;
}

const struct kl_wrapper kl_wrap_green_context = {.instead = create_green_context};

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
