/* A stand-in for libnccl.so.2. A collective launches a kernel of NCCL's name, and moves no data. */
#include <stdlib.h>

#include "test/standin/cuda.h"

enum {
    INVALID_ARGUMENT = 4,
    DATA_TYPES = 12,
};

struct unique_id {
    char bytes[128];
};

struct communicator {
    int rank;
    int size;
};

int ncclCommInitRank(struct communicator **made, int size, struct unique_id id, int rank)
{
    *made = malloc(sizeof **made);
    **made = (struct communicator){rank, size};
    return 0;
}

int ncclCommSplit(struct communicator *parent, int color, int key, struct communicator **made,
                  void *config)
{
    *made = malloc(sizeof **made);
    **made = (struct communicator){key, parent->size};
    return 0;
}

int ncclCommUserRank(const struct communicator *communicator, int *rank)
{
    *rank = communicator->rank;
    return 0;
}

int ncclCommCount(const struct communicator *communicator, int *size)
{
    *size = communicator->size;
    return 0;
}

int ncclCommAbort(struct communicator *communicator)
{
    free(communicator);
    return 0;
}

static int run(const char *name, int type, void *stream)
{
    void *kernel = NULL;
    if (type >= DATA_TYPES)
        return INVALID_ARGUMENT;
    cuModuleGetFunction(&kernel, NULL, name);
    return cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, NULL, NULL);
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int how, void *communicator,
                  void *stream)
{
    return run("ncclDevKernel_AllReduce_Sum_f32_RING_LL", type, stream);
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, void *communicator,
                  void *stream)
{
    return run("ncclDevKernel_Broadcast_RING_LL", type, stream);
}

/* As in NCCL, through a relocation. */
int ncclBcast(void *buffer, size_t count, int type, int root, void *communicator, void *stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
