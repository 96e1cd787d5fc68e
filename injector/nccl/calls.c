/* Records each collective, send and receive as it is entered. A first call can block while NCCL
 * connects, and must be in the trace by then. */
#include "injector/cuda/abi.h"
#include "injector/cuda/driver.h"
#include "injector/nccl/communicators.h"
#include "injector/nccl/originals.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/failure.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/sampling/progress/marks.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"

struct call {
    enum kl_nccl_op op;
    size_t count;
    int type;
    int peer;
    void *handle;
    uint64_t stream;
    const void *caller;
    /* Set on entry. */
    bool is_outermost;
    struct kl_communicator *communicator;
    struct kl_record record;
};

/* A split communicator's are known only to NCCL. */
static void ask_rank_and_size(const struct call *call)
{
    static struct kl_nccl_original user_rank = {.symbol = "ncclCommUserRank"};
    static struct kl_nccl_original count = {.symbol = "ncclCommCount"};
    int (*rank_of)(const void *, int *) = kl_nccl_original(&user_rank, call->caller);
    int (*size_of)(const void *, int *) = kl_nccl_original(&count, call->caller);
    if (rank_of && size_of && rank_of(call->handle, &call->communicator->rank) == 0)
        size_of(call->handle, &call->communicator->size);
}

static void stage(struct call *call)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING || !kl_enter(&saved_errno))
        return;
    kl_meter_begin(KL_COST_CALLS);
    /* A watchdog's thread may have no context. */
    call->record.device = call->op == KL_NCCL_ABORT ? KL_NO_DEVICE : kl_current_device();
    call->record.stack = kl_site_unless_shed();
    call->record.ticks = kl_ticks();
    kl_stage(KL_LOSS_CALLS, &call->record);
    kl_meter_end();
    kl_leave(saved_errno);
}

/* Some of NCCL's functions call others. Calls are numbered even while they are not recorded. */
static void enter(struct call *call)
{
    call->is_outermost = !kl_self.is_in_nccl;
    call->communicator = call->is_outermost ? kl_communicator_of(call->handle) : NULL;
    kl_self.is_in_nccl = true;
    struct kl_communicator *communicator = call->communicator;
    if (!communicator)
        return;
    uint64_t stream = call->stream == KL_CU_STREAM_LEGACY ? KL_LEGACY_STREAM : call->stream;
    bool captures = kl_capture_is_open() && kl_ask_is_capturing(stream);
    if (!communicator->size && communicator->id && call->op != KL_NCCL_ABORT)
        ask_rank_and_size(call);
    call->record = (struct kl_record){
        .kind = KL_NCCL_CALL,
        .op = call->op,
        .flags = captures ? KL_CAPTURED : 0,
        .field_count = KL_NCCL_FIELDS,
        .field[KL_STREAM] = stream,
        .field[KL_NCCL_COMMUNICATOR] = communicator->id,
        .field[KL_NCCL_NUMBER] =
            call->op < KL_NCCL_SEND && !captures ? ++communicator->collectives : 0,
        .field[KL_NCCL_COUNT] = call->count,
        .field[KL_NCCL_TYPE] = (uint32_t)call->type,
        .field[KL_NCCL_PEER] = (uint32_t)call->peer,
        .field[KL_NCCL_RANK] = (uint32_t)communicator->rank,
        .field[KL_NCCL_SIZE] = (uint32_t)communicator->size,
    };
    stage(call);
    if (communicator->size > 1 && !captures)
        kl_mark_next_launch();
}

static int leave(struct call *call, int result)
{
    kl_self.is_in_nccl = !call->is_outermost;
    if (result == 0 || result == KL_NCCL_IN_PROGRESS || !call->communicator)
        return result;
    call->communicator->collectives -= call->record.field[KL_NCCL_NUMBER] != 0;
    call->record.result = (uint16_t)result;
    stage(call);
    return result;
}

#define FORWARD(name, op_, count_, type_, peer_, stream_, ...)                              \
    KL_NCCL_REAL(name);                                                                     \
    struct call call = {                                                                    \
        op_, count_, type_, peer_, handle, stream_, .caller = __builtin_return_address(0)}; \
    enter(&call);                                                                           \
    return leave(&call, real(__VA_ARGS__))

#define BUFFERS const void *from, void *to, size_t count, int type
#define PLACE void *handle, uint64_t stream

#define PLAIN(name, op)                                                                   \
    KL_NCCL_HOOK(name, BUFFERS, PLACE)                                                    \
    {                                                                                     \
        FORWARD(name, op, count, type, 0, stream, from, to, count, type, handle, stream); \
    }

#define REDUCING(name, op)                                                                     \
    KL_NCCL_HOOK(name, BUFFERS, int how, PLACE)                                                \
    {                                                                                          \
        FORWARD(name, op, count, type, 0, stream, from, to, count, type, how, handle, stream); \
    }

#define ROOTED(name, op)                                                                           \
    KL_NCCL_HOOK(name, BUFFERS, int root, PLACE)                                                   \
    {                                                                                              \
        FORWARD(name, op, count, type, root, stream, from, to, count, type, root, handle, stream); \
    }

#define ONE_BUFFER(name, op)                                                                     \
    KL_NCCL_HOOK(name, void *buffer, size_t count, int type, int peer, PLACE)                    \
    {                                                                                            \
        FORWARD(name, op, count, type, peer, stream, buffer, count, type, peer, handle, stream); \
    }

REDUCING(ncclAllReduce, KL_NCCL_ALL_REDUCE)
REDUCING(ncclReduceScatter, KL_NCCL_REDUCE_SCATTER)
PLAIN(ncclAllGather, KL_NCCL_ALL_GATHER)
PLAIN(ncclAlltoAll, KL_NCCL_ALL_TO_ALL)
ROOTED(ncclBroadcast, KL_NCCL_BROADCAST)
ROOTED(ncclGather, KL_NCCL_GATHER)
ROOTED(ncclScatter, KL_NCCL_SCATTER)
ONE_BUFFER(ncclBcast, KL_NCCL_BROADCAST)
ONE_BUFFER(ncclSend, KL_NCCL_SEND)
ONE_BUFFER(ncclRecv, KL_NCCL_RECEIVE)

KL_NCCL_HOOK(ncclReduce, BUFFERS, int how, int root, PLACE)
{
    FORWARD(ncclReduce, KL_NCCL_REDUCE, count, type, root, stream, from, to, count, type, how, root,
            handle, stream);
}

KL_NCCL_HOOK(ncclCommAbort, void *handle)
{
    FORWARD(ncclCommAbort, KL_NCCL_ABORT, 0, 0, 0, 0, handle);
}
