/* What a torch.profiler trace holds, in the file's own order: spans on the CPU's threads, and spans
 * on the GPU. Kineto's category names of 2021 are read as well as today's. */
#ifndef KL_READ_KINETO_SPANS_H
#define KL_READ_KINETO_SPANS_H

#include "decoder/base/table.h"
#include "decoder/read/kineto/chrome_json.h"
#include "decoder/read/trace.h"

enum kl_span_kind {
    KL_SPAN_RANGE,
    KL_SPAN_STEP,
    KL_SPAN_OPTIMIZER,
    KL_SPAN_PYTHON,
    KL_SPAN_NODE,
    KL_SPAN_OPERATOR,
    KL_SPAN_CALL,
};

struct kl_span {
    int64_t start_ns;
    int64_t end_ns;
    uint32_t thread;
    uint32_t name;  /* a string; of a Python function, a frame with no caller */
    uint32_t id;    /* a correlation; a step's number; or a sequence number plus one */
    uint32_t stack; /* an operator's, if it came with one */
    union {
        uint32_t arguments;     /* an operator's first word, after one with their count; or 0 */
        uint32_t operator_span; /* of a call: the index, plus one, of one with arguments; or 0 */
    };
    uint8_t kind : 7;
    bool grid_is_in_threads : 1; /* as some of HIP's launches give it */
    uint8_t call_kind;           /* these three as in a record */
    uint8_t call_op;
    uint8_t call_flags;
};

struct kl_gpu_span {
    int64_t start_ns;
    int64_t end_ns;
    uint64_t size; /* a packed grid, or bytes */
    uint64_t block;
    uint32_t what; /* a kernel, or a direction */
    uint32_t correlation;
    uint32_t stream;
    uint8_t op;
    uint8_t flags;
    uint8_t device;
};

struct kl_kineto {
    struct kl_trace *trace;
    KL_LIST(struct kl_span) spans;
    KL_LIST(struct kl_gpu_span) gpu_spans;
    KL_LIST(uint64_t) argument_words;
    struct kl_device device_properties[KL_MAX_DEVICES];
    bool has_hip_calls;
    bool has_counters;   /* CUPTI then gives no kernel records */
    struct kl_table ids; /* of names, by their content */
};

/* Fills in the trace's names, pid and rank too. */
struct kl_chrome_outcome kl_kineto_read(struct kl_kineto *kineto, const char *path);
void kl_kineto_free(struct kl_kineto *kineto);

/* Where the key's id is, or is to be put; NULL if the key is new and there is no room. */
uint32_t *kl_kineto_place_of(struct kl_kineto *kineto, uint64_t key);

/* Each gives 0, and counts a loss, once there are too many names. */
uint32_t kl_kineto_string(struct kl_kineto *kineto, const char *text, size_t length);
uint32_t kl_kineto_frame(struct kl_kineto *kineto, enum kl_name_kind kind, struct kl_frame frame);

#endif
