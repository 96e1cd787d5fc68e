/* The dictionary: strings, stack frames, kernels, devices and facts that records refer to by id.
 *
 * Ids are dense, start at 1 and are never reused; 0 means unknown. An entry refers only to lower
 * ids, and reading one twice changes nothing. */
#ifndef KL_FORMAT_NAMES_H
#define KL_FORMAT_NAMES_H

#include <stddef.h>
#include <stdint.h>

enum {
    KL_NAME_ID_BITS = 20,
    KL_MAX_NAME_ID = (1 << KL_NAME_ID_BITS) - 1,
    KL_MAX_STRING_BYTES = 16384,
    KL_STRING_PART_BYTES = 2048,
};

enum kl_name_kind {
    KL_NAME_STRING = 1,
    KL_NAME_PYTHON_FRAME,
    KL_NAME_NATIVE_FRAME,
    KL_NAME_BACKWARD_NODE,
    KL_NAME_KERNEL,
    KL_NAME_DEVICE,
    KL_NAME_FACT,
    KL_NAME_LIMITS,
    KL_NAME_MODULE, /* these two are in tensors.h */
    KL_NAME_PRODUCT,
    KL_NAME_OPERATOR_CALL, /* these two are in operators.h */
    KL_NAME_GENERATED_LINE,
};

struct kl_name_head {
    uint16_t kind;
    uint16_t payload_bytes;
    uint32_t id;
};

static inline size_t kl_name_bytes(size_t payload_bytes)
{
    return sizeof(struct kl_name_head) + ((payload_bytes + 7) & ~(size_t)7);
}

/* The bytes of this part follow, with no terminator. */
struct kl_string_part {
    uint16_t offset;
    uint16_t total_bytes;
};

/* A stack is the id of its innermost frame. */
struct kl_frame {
    uint32_t caller;
    uint32_t file;     /* the source file, or the module of a native frame */
    uint32_t function; /* the node's mangled type; a native frame's build id in hex */
    uint32_t line;     /* a native frame's return address in its module; a node's forward stack */
};

struct kl_kernel {
    uint32_t name;
    int32_t registers; /* -1 if unknown, as are the sizes */
    int32_t static_shared_bytes;
    int32_t local_bytes;
};

struct kl_device {
    uint32_t index;
    uint32_t name;
    uint32_t uuid;
    uint32_t multiprocessors;
    uint64_t total_bytes;
};

/* What one SM of a device can hold at once, and the size of the device's L2 cache. */
struct kl_limits {
    uint8_t device;
    uint8_t major; /* the compute capability */
    uint8_t minor;
    uint8_t blocks;
    uint32_t threads;
    uint32_t registers;
    uint32_t shared_bytes;
    uint32_t reserved_shared_bytes; /* for each block */
    uint32_t l2_bytes;
};

#define KL_COUNTERS_ON "on"
#define KL_SAMPLING_ON "on"
#define KL_OPERATORS_ON "on"

enum kl_fact_key {
    KL_FACT_NOTE, /* something that could not be recorded, and why */
    KL_FACT_PYTHON_VERSION,
    KL_FACT_TORCH_FOLDER,
    KL_FACT_ALLOCATOR_ROUTE, /* "tracker", "reports" or "driver" */
    KL_FACT_DRIVER_VERSION,
    KL_FACT_UNWINDER,
    KL_FACT_MEMORY_SAVER, /* torch_memory_saver is loaded */
    KL_FACT_TORCH_VERSION,
    KL_FACT_PYTHON_GC, /* frees by Python's garbage collector are flagged */
    KL_FACT_CUPTI_VERSION,
    KL_FACT_COUNTERS,       /* in counters mode: KL_COUNTERS_ON, or why there are none */
    KL_FACT_BUDGET,         /* in millionths */
    KL_FACT_INTRUSIVE_TOOL, /* the name of a tool that ran the kernels its own way */
    KL_FACT_PROGRESS_MARKS, /* once one has been queued: "sparse" or "all" */
    KL_FACT_STACK_SAMPLES,  /* KL_SAMPLING_ON, or why there are none */
    KL_FACT_SETTINGS,       /* settings and cuDNN's work are recorded */
    KL_FACT_OPERATORS,      /* KL_OPERATORS_ON, or why their shapes are not recorded */
    KL_FACT_GREEN_CONTEXTS, /* some kernels may have had only a part of the SMs */
    KL_FACT_KEYS,
};

struct kl_fact {
    uint32_t key;
    uint32_t text;
};

#endif
