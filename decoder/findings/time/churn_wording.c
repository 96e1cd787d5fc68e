#include "decoder/findings/time/churn_wording.h"

const struct kl_churn_wording kl_churn_wordings[KL_CHURN_CAUSES] = {
    [KL_CHURN_DIRECT] = {"driver", "allocates and frees GPU memory", "Allocate the buffers of",
                         " once and reuse them, or take them from a pool (cudaMallocAsync)"},
    [KL_CHURN_PINNED] = {"pinned", "allocates and frees pinned host memory",
                         "Allocate the pinned buffers of", " once and reuse them"},
    [KL_CHURN_POOL] = {"stream-ordered", "allocates and frees stream-ordered memory",
                       "Reuse the buffers of",
                       ", replay them as a CUDA graph, or raise the pool's release threshold if it "
                       "is still 0"},
    [KL_CHURN_EMPTY_CACHE] =
        {"empty-cache", "empties PyTorch's cache, which is then filled again",
         "Remove the empty_cache() call at",
         ", or call it less often; more memory then stays reserved between steps"},
    [KL_CHURN_RETRY] =
        {"retry", "causes allocation retries, in which PyTorch frees its cache and fills it again",
         "The allocator is at its limit: use less memory, or fewer distinct sizes, at", ""},
};
