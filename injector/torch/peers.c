/* Where torch.distributed waits for other ranks. With Gloo that wait is not a CUDA call. */
#include "injector/peer_wait.h"
#include "injector/torch/interpose.h"

#define LIBRARY "libtorch_cpu.so"
#define WAIT "4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"

/* A wait that throws is left without its end, which is how a reader knows where a rank failed. */
#define INTERPOSE_WAIT(name, symbol)                                            \
    KL_INTERPOSE(LIBRARY, symbol, bool, name, (void *work, int64_t timeout_ms)) \
    {                                                                           \
        bool is_marked = kl_peer_wait_begin();                                  \
        bool result = KL_ORIGINAL(name)(work, timeout_ms);                      \
        kl_peer_wait_end(is_marked);                                            \
        return result;                                                          \
    }

INTERPOSE_WAIT(wait_for_collective, "_ZN4c10d4Work" WAIT)
INTERPOSE_WAIT(wait_for_send, "_ZN4c10d16ProcessGroupGloo8SendWork" WAIT)
INTERPOSE_WAIT(wait_for_receive, "_ZN4c10d16ProcessGroupGloo8RecvWork" WAIT)

/* DistributedDataParallel waits for its buckets here. */
KL_INTERPOSE(LIBRARY, "_ZN4c10d7Reducer17finalize_backwardEv", void, finalize, (void *reducer))
{
    bool is_marked = kl_peer_wait_begin();
    KL_ORIGINAL(finalize)(reducer);
    kl_peer_wait_end(is_marked);
}
