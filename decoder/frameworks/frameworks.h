/* What is known of frameworks and libraries: which frames, ranges, kernels and shared libraries
 * mean what, and the fix in each framework's own terms. It is all in table.c. Callers ask for a
 * meaning, and never spell a framework's names themselves. */
#ifndef KL_FRAMEWORKS_FRAMEWORKS_H
#define KL_FRAMEWORKS_FRAMEWORKS_H

#include "decoder/base/memory.h"

#define KL_PYTORCH "PyTorch"
#define KL_CUDA "CUDA" /* the framework of a job that has no other */
#define KL_ROCM "ROCm"

enum kl_meaning {
    /* Whose code it is. The runtime is what a user never edits: PyTorch, Python and CUDA. */
    KL_RUNTIME_PACKAGE, /* by the path within site-packages */
    KL_TORCH_SOURCE,    /* by the full path, for PyTorch outside site-packages */
    KL_RUNTIME_FILE,    /* by the full path */
    KL_RUNTIME_IMPORT,  /* these two by a path that sys.path's folder was taken off */
    KL_LIBRARY_IMPORT,
    KL_INTERACTIVE_INPUT, /* the user's code, though it has no file */
    KL_RUNTIME_HEADER,    /* C++ that was inlined into the user's */
    KL_RUNTIME_LIBRARY,
    KL_NAMED_LIBRARY,         /* the row's framework is what reports call it */
    KL_CUDA_RUNTIME,          /* it calls the driver for another library */
    KL_FOREIGN_FUNCTION_CALL, /* Python itself calls the driver */
    KL_KERNEL_STUB,
    KL_ON_WINDOWS,
    KL_FRAMEWORK_CODE,      /* a finding within it gets that framework's fix */
    KL_READS_ON_OWN_THREAD, /* by a file or a library's path: the job waits with no CUDA call */
    KL_OWN_MEMORY_POOL,     /* by a file or a library's path: its allocator can fail unseen */

    /* What the job is doing. */
    KL_FORWARD_PASS,
    KL_BACKWARD_NODE, /* the node's name follows the matched text */
    KL_OPTIMIZER,
    KL_OPTIMIZER_STEP,
    KL_PROFILER_STEP, /* the step's number follows the matched text */
    KL_DATA_LOADING,
    KL_MODEL_SET_UP, /* builds, loads or moves a model, or makes an optimizer's state */
    KL_CONSTRUCTOR,
    KL_EMPTYING_CACHE,
    KL_FRAMEWORK_RANGE, /* and not the user's */
    KL_COMPILING,
    KL_AFTER_COMPILING, /* it compiles if need be, and then runs the code */
    KL_MAY_COMPILE,     /* on this thread or another */
    KL_RUNNING_BACKWARD,
    KL_COMPILED_CODE,
    KL_AUTOTUNING,
    KL_SAVING,
    KL_INCIDENTAL, /* it pickles a tensor or imports a compiler, and is no save and no compile */
    KL_EVALUATING,
    KL_SERVING,
    KL_AWAITING_REQUESTS,

    /* What memory is for. */
    KL_CALLED_BY_BACKWARD, /* if it is the outermost frame: autograd's thread has no other */
    KL_IN_BACKWARD,
    KL_RECOMPUTING,
    KL_CHECKPOINTING,
    KL_OPTIMIZER_CLOSURE, /* step() runs the forward and backward passes */
    KL_MAKES_PARAMETERS,
    KL_MAKES_OPTIMIZER_STATE,
    KL_MAKES_BUCKETS,
    KL_LOADS_CHECKPOINT,
    KL_MOVES_WEIGHTS, /* its temporaries are the size of parameters, whatever the batch */
    KL_AUTOCASTS,
    KL_CONVOLVES,          /* by the innermost frame */
    KL_SAVED_FOR_BACKWARD, /* by the innermost frame: nothing but autograd keeps many of these */
    KL_MAKES_LOGITS,
    KL_MAKES_ATTENTION_SCORES,
    KL_ONE_STATE_PER_PARAMETER, /* an optimizer; others are taken to have two, as Adam has */

    /* Ways to use less of it. */
    KL_SMALLER_BATCH,
    KL_ACCUMULATED_BATCHES,
    KL_CHECKPOINTED_LAYERS,
    KL_FUSED_OPTIMIZER,
    KL_SMALLER_MODEL_STATE,
    KL_UNUSED_GRAPHS,
    KL_GATHERED_OUTPUTS,
    KL_LIBRARY_CACHE, /* by the library's file */
    KL_PREALLOCATED_POOL,

    /* How a setting slows a job down. */
    KL_SETTING_BLOCKS_LAUNCHES,
    KL_SETTING_CHECKS_BACKWARD,
    KL_SETTING_ADDS_SYNCS,
    KL_SETTING_STOPS_CACHING,
    KL_SETTING_IS_SLOW, /* in a way that a trace does not show */

    /* What a kernel is. */
    KL_COLLECTIVE, /* or a send or a receive */
    KL_NCCL_KERNEL,
    KL_POINT_TO_POINT,
    KL_ASSERTING_KERNEL, /* it checks its input on the GPU; the commonest culprits are first */
    KL_WAITING_KERNEL,
    KL_VENDOR_KERNEL, /* the user does not have its source, or does not write it */
    KL_MATMUL,        /* or a convolution */
    KL_THIN_MATMUL,   /* too thin for Tensor Cores */
    KL_PLANNED_ATTENTION,
    KL_NAN_CHECK,
    KL_GENERIC_WORD, /* one word of its name, which says nothing of the operation that it applies */

    /* What kind of work a kernel does. The first of these that matches counts. */
    KL_GENERATED_KERNEL, /* its name lists operators that it does not run */
    KL_TRANSPOSES_IMAGES,
    KL_ATTENDS,
    KL_PART_OF_MATMUL, /* and is not named as one */
    KL_COPIES,
    KL_NORMALIZES_NCHW,
    KL_SOFTMAX,
    KL_UPDATES_IN_ONE_PASS, /* a fused optimizer */
    KL_APPLIES_TO_LISTS,
    KL_MOVES_BY_INDEX,
    KL_SIMPLE_KERNEL, /* one arithmetic operation or reduction */
    KL_STREAMS_MEMORY,

    /* More about a kernel. */
    KL_ON_CUDA_CORES, /* a matmul in plain FP32 */
    KL_IN_TF32_KERNEL,
    KL_UNALIGNED,
    KL_STRIDED_COPY, /* with no cast */
    KL_LOG_SOFTMAX,
    KL_MATH_ATTENTION, /* only scaled_dot_product_attention's fallback launches it */
    KL_CONVOLUTION,
    KL_TAKES_TANH,
    KL_TAKES_POWER,
    KL_TAKES_ROOT,
    KL_AVERAGES,
    KL_SLOW_KERNEL,  /* and what to use in its place */
    KL_SLOW_IN_FP32, /* the same, where that takes 16 bits */

    /* What an operator does. Each row has `arguments`. */
    KL_MATMUL_OPERATOR,
    KL_CONVOLUTION_OPERATOR,
    KL_ATTENTION_OPERATOR,
    KL_MEMORY_OPERATOR, /* it does not just read its arguments, and write a result as large */
    KL_REDUCING_OPERATOR,

    /* Ways to make a busy GPU do less. */
    KL_BUILT_IN_LAYER,
    KL_BATCHED_MATMUL_NODE,
    KL_HAS_FUSED_FORM, /* an optimizer; the row's framework is its name */
    KL_HAND_WRITTEN_GELU,
    KL_HAND_WRITTEN_NORM,
    KL_HAND_WRITTEN_ATTENTION,
    KL_HAND_WRITTEN_CHAIN,
    KL_ALLOWS_TF32,
    KL_ALLOWS_TF32_CONVOLUTIONS,
    KL_USES_16_BITS,
    KL_CHANNELS_LAST,
    KL_COPIES_FOR_ATTENTION,
    KL_NEEDLESS_CHECKPOINTING,
    KL_LARGER_BATCH,

    /* Why the CPU syncs with the GPU. */
    KL_SYNC_TO_READ,
    KL_SYNC_TO_PRINT,
    KL_SYNC_FOR_SHAPE,
    KL_SYNC_FOR_SCALER,
    KL_SYNC_FOR_UPLOAD,
    KL_EXPLICIT_SYNC,

    /* Problems that are found without any name, and have only fixes here. */
    KL_PAGEABLE_DOWNLOAD,
    KL_PAGEABLE_UPLOAD,
    KL_SMALL_PAGEABLE_UPLOAD,
    KL_SMALL_KERNELS_AT_LINE,
    KL_SMALL_KERNELS_THROUGHOUT,
    KL_SMALL_COMPILED_KERNELS,
    KL_LOADER_STALLS_AT_TIMES,
    KL_CUDNN_PLANS,
    KL_CUDNN_SEARCH,
    KL_AUTOMATIC_GC,
    KL_CALLED_GC,
    KL_GC_ON_RANKS,

    KL_FAULT_IN_OWN_KERNEL,
    KL_FAULT_IN_LIBRARY,
    KL_HOST_MEMORY_FULL,

    KL_ROCM_TERM, /* the row's text is NVIDIA's term, and its fix is AMD's */
    KL_MEANINGS,
};

enum kl_subject {
    KL_OF_FILE = 1,
    KL_OF_FUNCTION,
    KL_OF_RANGE, /* or of an operator */
    KL_OF_KERNEL,
    KL_OF_LIBRARY, /* its file name */
    KL_OF_SETTING,
    KL_OF_VALUE,  /* of that setting */
    KL_OF_MODULE, /* its name in named_modules() */
    KL_SUBJECTS,
};

struct kl_name_test {
    enum kl_subject subject; /* 0 if there is no test */
    enum {
        KL_EQUALS,
        KL_STARTS_WITH,
        KL_CONTAINS,
        KL_GLOB,
    } how;
    const char *text;
};

/* A row matches where both of its tests hold. One with no test matches nothing, and gives the fix
 * for its framework as a whole. */
struct kl_framework_row {
    const char *framework;
    struct kl_name_test test[2];
    /* May be NULL. "{line}" stands for the user's line, and "{at line}" for " at" and that line, or
     * for nothing if it is unknown. */
    const char *fix;
    /* Of an operator, a letter for each argument; any other is only read.
     *   a b    the matrices                 x w    a convolution's input and weight
     *   s p d  stride, padding, dilation    X      the input of a transposed one
     *   t m    is transposed; output mask   g      the gradient of the output
     *   q k v  [batch, heads, length, size] Q K V  [batch, length, heads, size]
     *   c      is causal                    l      lengths that are on the GPU
     *   u      read and written             o      only written
     *   i      only what is indexed is used */
    const char *arguments;
};

/* Each meaning's rows, ended by one with no framework. */
extern const struct kl_framework_row *const kl_framework_rows[KL_MEANINGS];

/* Each gives the meaning's first row that matches, or NULL. Any name may be NULL. */
const struct kl_framework_row *kl_frame_means(const char *file, const char *function,
                                              enum kl_meaning meaning);
const struct kl_framework_row *kl_file_means(const char *file, enum kl_meaning meaning);
const struct kl_framework_row *kl_range_means(const char *name, enum kl_meaning meaning);
const struct kl_framework_row *kl_kernel_means(const char *name, enum kl_meaning meaning);
const struct kl_framework_row *kl_library_means(const char *name, enum kl_meaning meaning);
const struct kl_framework_row *kl_module_means(const char *name, enum kl_meaning meaning);
const struct kl_framework_row *kl_setting_means(const char *name, const char *value,
                                                enum kl_meaning meaning);

/* Whether the framework has a fix of its own for a meaning as a whole. */
bool kl_has_fix(enum kl_meaning meaning, const char *framework);

/* What follows the text that a row's first test found at the start of a name. */
const char *kl_after_prefix(const struct kl_framework_row *row, const char *name);

/* The matched row's own fix; or else the meaning's for that framework, for CUDA, for PyTorch, or
 * for the first framework that has one. `matched` and `line` may be NULL. */
const char *kl_fix_of(struct kl_arena *arena, const struct kl_framework_row *matched,
                      enum kl_meaning meaning, const char *framework, const char *line);

#endif
