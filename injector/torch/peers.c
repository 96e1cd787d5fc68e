/* Marks where a thread waits for other ranks. With Gloo that wait is not a CUDA call, and would
 * look like CPU work. */
#include "injector/torch/interpose.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"

#define LIBRARY "libtorch_cpu.so"
#define WAIT "4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"

static bool mark(enum kl_mark_op op)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING || !kl_enter(&saved_errno))
        return false;
    kl_meter_begin(KL_COST_CALLS);
    struct kl_record record = {
        .kind = KL_MARK,
        .op = op,
        .field_count = KL_VALUE_FIELDS,
        .device = KL_NO_DEVICE,
        .stack = op == KL_MARK_PEERS_BEGIN ? kl_site() : 0,
        .ticks = kl_ticks(),
    };
    kl_stage(KL_LOSS_CALLS, &record);
    kl_meter_end();
    kl_leave(saved_errno);
    return true;
}

static bool begin(void)
{
    return !kl_sheds(KL_SHED_WAITS) && mark(KL_MARK_PEERS_BEGIN);
}

/* A wait that throws is left without its end, which is how a reader knows where a rank failed. */
#define INTERPOSE_WAIT(name, symbol)                                            \
    KL_INTERPOSE(LIBRARY, symbol, bool, name, (void *work, int64_t timeout_ms)) \
    {                                                                           \
        bool is_marked = begin();                                               \
        bool result = KL_ORIGINAL(name)(work, timeout_ms);                      \
        if (is_marked)                                                          \
            mark(KL_MARK_PEERS_END);                                            \
        return result;                                                          \
    }

INTERPOSE_WAIT(wait_for_collective, "_ZN4c10d4Work" WAIT)
INTERPOSE_WAIT(wait_for_send, "_ZN4c10d16ProcessGroupGloo8SendWork" WAIT)
INTERPOSE_WAIT(wait_for_receive, "_ZN4c10d16ProcessGroupGloo8RecvWork" WAIT)

/* DistributedDataParallel waits for its buckets here. */
KL_INTERPOSE(LIBRARY, "_ZN4c10d7Reducer17finalize_backwardEv", void, finalize, (void *reducer))
{
    bool is_marked = begin();
    KL_ORIGINAL(finalize)(reducer);
    if (is_marked)
        mark(KL_MARK_PEERS_END);
}
