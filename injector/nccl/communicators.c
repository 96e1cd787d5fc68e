#include "injector/nccl/communicators.h"

#include "injector/nccl/originals.h"
#include "injector/peer_wait.h"
#include "libkernalin/format/hash.h"

enum {
    MAX_COMMUNICATORS = 4096, /* handles, over the process's life */
};

struct unique_id {
    char bytes[128];
};

static struct kl_communicator communicators[MAX_COMMUNICATORS];
static _Atomic unsigned communicator_count;

/* A job has few, and they stay side by side in a page or two. */
struct kl_communicator *kl_communicator_of(const void *handle)
{
    for (unsigned index = atomic_load(&communicator_count); handle && index--;) {
        if (index < MAX_COMMUNICATORS && atomic_load(&communicators[index].handle) == handle)
            return &communicators[index];
    }
    if (!handle || atomic_load(&communicator_count) >= MAX_COMMUNICATORS)
        return NULL;
    unsigned index = atomic_fetch_add(&communicator_count, 1);
    if (index >= MAX_COMMUNICATORS)
        return NULL;
    atomic_store(&communicators[index].handle, handle);
    return &communicators[index];
}

static void describe(const void *handle, uint64_t id, int rank, int size)
{
    struct kl_communicator *communicator = kl_communicator_of(handle);
    if (!communicator)
        return;
    communicator->id = id;
    communicator->collectives = 0;
    communicator->splits = communicator->shrinks = 0;
    communicator->rank = rank;
    communicator->size = size;
}

/* Ends a call that made a communicator. A non-blocking split has no handle yet, and gets no id. */
static int note_made(int result, bool is_marked, void **made, uint64_t id, int rank, int size)
{
    kl_peer_wait_end(is_marked);
    if (made && (result == 0 || result == KL_NCCL_IN_PROGRESS))
        describe(*made, id, rank, size);
    return result;
}

static uint64_t hash_of(const struct unique_id *id)
{
    return id ? kl_hash_bytes(0, id, sizeof *id) | 1 : 0;
}

KL_NCCL_HOOK(ncclCommInitRank, void **made, int size, struct unique_id id, int rank)
{
    KL_NCCL_REAL(ncclCommInitRank);
    bool is_marked = kl_peer_wait_begin();
    return note_made(real(made, size, id, rank), is_marked, made, hash_of(&id), rank, size);
}

KL_NCCL_HOOK(ncclCommInitRankConfig, void **made, int size, struct unique_id id, int rank,
             void *config)
{
    KL_NCCL_REAL(ncclCommInitRankConfig);
    bool is_marked = kl_peer_wait_begin();
    return note_made(real(made, size, id, rank, config), is_marked, made, hash_of(&id), rank, size);
}

KL_NCCL_HOOK(ncclCommInitRankScalable, void **made, int size, int rank, int id_count,
             struct unique_id *ids, void *config)
{
    KL_NCCL_REAL(ncclCommInitRankScalable);
    bool is_marked = kl_peer_wait_begin();
    int result = real(made, size, rank, id_count, ids, config);
    return note_made(result, is_marked, made, hash_of(id_count > 0 ? ids : NULL), rank, size);
}

static uint64_t child_id(const struct kl_communicator *parent, uint64_t count, uint64_t color)
{
    return parent && parent->id ? kl_hash_mix(kl_hash_mix(parent->id, count), color) | 1 : 0;
}

/* Every rank of the parent makes each split, in the same order. */
KL_NCCL_HOOK(ncclCommSplit, void *handle, int color, int key, void **made, void *config)
{
    KL_NCCL_REAL(ncclCommSplit);
    struct kl_communicator *parent = kl_communicator_of(handle);
    uint64_t id = child_id(parent, parent ? ++parent->splits : 0, (uint32_t)color);
    bool is_marked = kl_peer_wait_begin();
    return note_made(real(handle, color, key, made, config), is_marked, made, id, 0, 0);
}

KL_NCCL_HOOK(ncclCommShrink, void *handle, int *excluded, int count, void **made, void *config,
             int flags)
{
    KL_NCCL_REAL(ncclCommShrink);
    struct kl_communicator *parent = kl_communicator_of(handle);
    uint64_t id = child_id(parent, parent ? ++parent->shrinks : 0, UINT64_MAX);
    bool is_marked = kl_peer_wait_begin();
    return note_made(real(handle, excluded, count, made, config, flags), is_marked, made, id, 0, 0);
}

KL_NCCL_HOOK(ncclCommDestroy, void *handle)
{
    KL_NCCL_REAL(ncclCommDestroy);
    describe(handle, 0, 0, 0);
    return real(handle);
}
