/* A trace's dictionary. Every lookup takes any id, and gives NULL for one that is not there. */
#ifndef KL_READ_NAMES_H
#define KL_READ_NAMES_H

#include <stdbool.h>

#include "decoder/base/memory.h"
#include "decoder/frameworks/frameworks.h"
#include "decoder/read/operator_calls.h"
#include "libkernalin/format/names.h"

/* The file of a Python frame that stands for one of PyTorch's operators. */
#define KL_OPERATOR_FILE "<operator>"

struct kl_name {
    uint16_t kind;
    uint16_t text_bytes;
    union {
        char *text;
        struct kl_frame frame;
        struct kl_kernel kernel;
        struct kl_device device;
        struct kl_fact fact;
        struct kl_limits limits;
        struct kl_module module;
        struct {
            struct kl_operator_call *operator_call;
            uint32_t stated_calls; /* in a file that has no event for each */
        };
    };
};

struct kl_names {
    struct kl_name *by_id;
    size_t capacity;
    size_t text_bytes;
    uint32_t appended;
    uint32_t device_id[KL_MAX_DEVICES];
    uint32_t limits_id[KL_MAX_DEVICES];
    uint32_t fact_id[KL_FACT_KEYS];
    KL_LIST(struct kl_stack_product) products;
    KL_LIST(struct kl_generated_line) generated_lines;
};

/* Takes whole entries. False if the bytes are something else. */
bool kl_names_add(struct kl_names *names, const uint8_t *entries, size_t bytes);
void kl_names_free(struct kl_names *names);

/* For a file that has no ids of its own. Each returns the next id. */
uint32_t kl_names_append(struct kl_names *names, struct kl_name name);
uint32_t kl_names_append_string(struct kl_names *names, const char *text, size_t length);

static inline const struct kl_name *kl_name(const struct kl_names *names, uint64_t id,
                                            enum kl_name_kind kind)
{
    return id < names->capacity && names->by_id[id].kind == kind ? &names->by_id[id] : NULL;
}

const char *kl_string(const struct kl_names *names, uint64_t id);
const struct kl_name *kl_frame(const struct kl_names *names, uint64_t id); /* of any kind */
const struct kl_device *kl_device(const struct kl_names *names, unsigned index);
const struct kl_limits *kl_limits(const struct kl_names *names, unsigned device);
const char *kl_fact(const struct kl_names *names, enum kl_fact_key key); /* the latest */

static inline bool kl_is_native(const struct kl_names *names, uint32_t stack)
{
    return kl_name(names, stack, KL_NAME_NATIVE_FRAME) != NULL;
}

/* The stack of the job's own code that a frame of generated code does the work of; or 0. */
uint32_t kl_source_of_generated(const struct kl_names *names, const struct kl_frame *frame);

/* The row of the innermost frame that has this meaning, or NULL. */
const struct kl_framework_row *kl_stack_means(const struct kl_names *names, uint32_t stack,
                                              enum kl_meaning meaning);

/* The row of the first file or library that has this meaning, of all that the trace names; or NULL.
 * With a framework, only its rows count. */
const struct kl_framework_row *kl_any_file_means(const struct kl_names *names,
                                                 enum kl_meaning meaning, const char *framework);

/* The row for a kernel, by its name as recorded. */
const struct kl_framework_row *kl_launch_means(const struct kl_names *names, uint64_t kernel,
                                               enum kl_meaning meaning);

/* Whether PyTorch ran on a backend that goes to the driver for each tensor. */
bool kl_bypasses_cache(const struct kl_names *names);

#endif
