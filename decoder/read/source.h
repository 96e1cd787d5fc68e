/* What a kind of file records. Each reader fills in one kl_source, and no code above the readers
 * asks which reader that was. */
#ifndef KL_READ_SOURCE_H
#define KL_READ_SOURCE_H

#include <stdbool.h>

enum kl_capability {
    KL_DRIVER_CALLS = 1 << 0,     /* launches, copies, syncs, graph captures and backward passes */
    KL_DRIVER_MEMORY = 1 << 1,    /* the address and size of each allocation from the driver */
    KL_ALLOCATOR_EVENTS = 1 << 2, /* those of PyTorch's caching allocator */
    KL_FINAL_SEGMENTS = 1 << 3,   /* the allocator's state at the end, even with no events */
    KL_ALLOCATOR_SETTINGS = 1 << 4,
    KL_MEMORY_LIMIT = 1 << 5, /* the memory fraction, and the size of the GPU */
    KL_PYTHON_GC = 1 << 6,    /* which frees were the garbage collector's */
    KL_TIMES = 1 << 7,
    /* CUPTI's record of every kernel and copy, each given after the call that launched it. */
    KL_EXACT_GPU_TIMES = 1 << 8,
    /* The recording began with the process, so start-up is in the events or in the trace's
     * history. */
    KL_WHOLE_RUN = 1 << 9,
    KL_ENDING = 1 << 10,        /* how the process ended */
    KL_FULL_PATHS = 1 << 11,    /* of Python files */
    KL_PINNED_MEMORY = 1 << 12, /* whether a copy's CPU side is */
};

/* What a rule says in place of a result, when the file lacks a capability that the rule needs. */
struct kl_lack {
    enum kl_capability capability;
    const char *reason;  /* and how to get it */
    bool limits_verdict; /* "Nothing worth fixing" then covers only what could be checked */
};

struct kl_source {
    const char *name;  /* `source` in JSON and in the tables, and a noun in sentences */
    const char *title; /* opens a sentence */
    unsigned capabilities;
    struct kl_lack lacks[3];

    bool is_from_pytorch;    /* only PyTorch writes such files */
    bool is_of_rocm;         /* the GPU is AMD's, on which no job can be recorded */
    bool has_mangled_nodes;  /* autograd nodes are named by their C++ type */
    bool profiles_operators; /* which lengthens the CPU's time between two launches */
    bool times_steps_on_cpu; /* as the tool that wrote it does, so that the two agree */

    /* Why the rules about time have too little to go on, and what to do. */
    const char *if_damaged;
    const char *if_too_short;
    const char *if_no_shapes;   /* may be NULL */
    const char *if_no_gpu_work; /* a sentence; may be NULL */
};

/* Whether the source has all of these capabilities. */
static inline bool kl_provides(const struct kl_source *source, unsigned capabilities)
{
    return (source->capabilities & capabilities) == capabilities;
}

/* The entry for the first of these capabilities that the source lacks. The reason is NULL if it has
 * them all. */
struct kl_lack kl_lack_of(const struct kl_source *source, unsigned capabilities);

#endif
