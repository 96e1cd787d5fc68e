/* Kernel launches. */
#include "injector/cuda/hook.h"
#include "injector/cuda/kernels.h"
#include "injector/torch/windows/operators.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/window.h"

static inline void describe(struct kl_record *record, uint64_t handle,
                            const struct kl_cu_launch_config *config)
{
    uint32_t kernel = 0;
    if (!kl_kernel_is_known(handle, &kernel))
        kernel = 0;
    kl_describe_launch(record, kernel, config);
    record->stack = kl_site_unless_shed();
}

/* A handle that the driver rejected may be garbage, and querying it could crash the host. */
static __attribute__((cold, noinline)) void name_new_kernel(struct kl_record *record,
                                                            uint64_t handle)
{
    uint32_t kernel = 0;
    /* Another thread may have launched it first. */
    if (kl_kernel_is_known(handle, &kernel)) {
        record->field[KL_LAUNCH_KERNEL] |= kernel;
        return;
    }
    if (record->result != 0 && record->result != KL_CU_OUT_OF_RESOURCES)
        return;
    uint64_t since_ticks = kl_ticks();
    record->field[KL_LAUNCH_KERNEL] |= kl_kernel_learn(handle, record->device);
    kl_window_request();
    kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    /* So that each kernel has a site, however rarely stacks are sampled. */
    if (!record->stack)
        record->stack = kl_site_or_native();
}

static void after_launch(const struct kl_call *call, struct kl_record *record)
{
    if (!(uint32_t)record->field[KL_LAUNCH_KERNEL])
        name_new_kernel(record, call->word[record->op == KL_LAUNCH_EXTENDED]);
    if (kl_self.operator_depth && record->result == 0)
        kl_note_operator_launch(record);
}

static void before_launch(const struct kl_call *call, struct kl_record *record)
{
    const uint64_t *word = call->word;
    struct kl_cu_launch_config config = {
        .grid = {(uint32_t)word[1], (uint32_t)word[2], (uint32_t)word[3]},
        .block = {(uint32_t)word[4], (uint32_t)word[5], (uint32_t)word[6]},
        .shared_bytes = (uint32_t)word[7],
    };
    describe(record, word[0], &config);
}

static void before_launch_config(const struct kl_call *call, struct kl_record *record)
{
    const struct kl_cu_launch_config *config = kl_pointer(call, 0);
    if (!config)
        return;
    record->field[KL_STREAM] = kl_stream_of(call, config->stream);
    describe(record, call->word[1], config);
}

/* These take their block size from earlier calls, so it is recorded as 0. */
static void before_launch_legacy(const struct kl_call *call, struct kl_record *record)
{
    struct kl_cu_launch_config config = {.grid = {1, 1, 1}};
    if (call->hook->size_argument >= 0) {
        config.grid[0] = (uint32_t)call->word[1];
        config.grid[1] = (uint32_t)call->word[2];
    }
    describe(record, call->word[0], &config);
}

/* One record for each device's share. Which device a stream is on is not known here. */
static void record_many(const struct kl_call *call, uint64_t begin_ticks)
{
    const struct kl_cu_launch_params *launches = kl_pointer(call, 0);
    uint64_t end_ticks = kl_ticks();
    for (uint32_t index = 0; launches && index < (uint32_t)call->word[1]; index++) {
        struct kl_record record = {
            .kind = KL_LAUNCH,
            .op = call->hook->op,
            .field_count = KL_LAUNCH_FIELDS,
            .device = KL_NO_DEVICE,
            .ticks = end_ticks,
            .duration = end_ticks - begin_ticks,
            .field[KL_STREAM] = kl_stream_of(call, launches[index].config.stream),
        };
        describe(&record, launches[index].function, &launches[index].config);
        name_new_kernel(&record, launches[index].function);
        kl_stage(KL_LOSS_CALLS, &record);
    }
}

static int launch_many(const struct kl_call *call)
{
    bool recording = kl_session() == KL_SESSION_RECORDING;
    uint64_t begin_ticks = recording ? kl_ticks() : 0;
    int result = kl_forward(call);
    int saved_errno = 0;
    if (recording && result == 0 && kl_enter(&saved_errno)) {
        record_many(call, begin_ticks);
        kl_leave(saved_errno);
    }
    return result;
}

#define LAUNCH .kind = KL_LAUNCH, .field_count = KL_LAUNCH_FIELDS, .after = after_launch

const struct kl_wrapper kl_wrap_launch = {LAUNCH, .before = before_launch};
const struct kl_wrapper kl_wrap_launch_config = {LAUNCH, .before = before_launch_config};
const struct kl_wrapper kl_wrap_launch_legacy = {LAUNCH, .before = before_launch_legacy};
const struct kl_wrapper kl_wrap_launch_many = {.instead = launch_many};
