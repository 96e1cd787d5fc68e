/* Reads Chrome's trace JSON as a stream, plain or gzipped, and hands over one object at a time. */
#ifndef KL_READ_KINETO_CHROME_JSON_H
#define KL_READ_KINETO_CHROME_JSON_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

/* The members that are of use, whether of the object itself or of its "args". */
enum kl_chrome_key {
    KL_CHROME_PHASE,
    KL_CHROME_CATEGORY,
    KL_CHROME_NAME,
    KL_CHROME_PROCESS,
    KL_CHROME_THREAD,
    KL_CHROME_START,
    KL_CHROME_LENGTH,
    KL_CHROME_ID,
    KL_CHROME_MULTIPROCESSORS,
    KL_CHROME_TOTAL_BYTES,
    KL_CHROME_RANK,
    KL_CHROME_FIRST_ARGUMENT,
    KL_CHROME_CORRELATION = KL_CHROME_FIRST_ARGUMENT,
    KL_CHROME_DEVICE,
    KL_CHROME_STREAM,
    KL_CHROME_BYTES,
    KL_CHROME_REGISTERS,
    KL_CHROME_SEQUENCE,
    KL_CHROME_FORWARD_THREAD,
    KL_CHROME_CALL_STACK,
    KL_CHROME_GRID,
    KL_CHROME_BLOCK,
    KL_CHROME_INPUT_TYPES,
    KL_CHROME_INPUT_VALUES,
    KL_CHROME_INPUT_STRIDES,
    KL_CHROME_INPUT_SIZES,
    KL_CHROME_OLD_INPUT_SIZES,
    KL_CHROME_KEYS,
};

struct kl_chrome_object {
    enum {
        KL_CHROME_EVENT,
        KL_CHROME_GPU,
        KL_CHROME_JOB,
    } kind;
    uint32_t present; /* a bit for each key */
    /* Strings and numbers alike, as written. An array's members each end with a comma, and those of
     * an array in it with a space. */
    KL_LIST(char) text[KL_CHROME_KEYS];
};

/* "" if it is absent. */
static inline const char *kl_chrome_text(const struct kl_chrome_object *object,
                                         enum kl_chrome_key key)
{
    return object->present >> key & 1 ? object->text[key].item : "";
}

typedef void kl_chrome_taker(void *context, const struct kl_chrome_object *object);

struct kl_chrome_outcome {
    bool has_events; /* there is such a list */
    bool is_cut;
    const char *exceeded_limit; /* the limit that the file exceeds, or NULL */
    uint64_t faults;            /* places where the parser had to skip to the next event */
};

struct kl_chrome_outcome kl_chrome_read(const char *path, kl_chrome_taker *take, void *context);

#endif
