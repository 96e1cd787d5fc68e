/* The objects of a PyTorch memory snapshot, built as its pickle is read.
 *
 * Python would make an object of every frame of every event. Here a dict becomes a small struct as
 * soon as it is complete, a list of frames becomes a stack id, and the rest is discarded. */
#ifndef KL_READ_SNAPSHOT_OBJECTS_H
#define KL_READ_SNAPSHOT_OBJECTS_H

#include "decoder/base/table.h"
#include "decoder/read/allocator_conf.h"
#include "decoder/read/names.h"

/* A tag, and below it 60 bits: a number, or the object's index in its list. */
typedef uint64_t kl_value;

enum kl_tag {
    KL_TAG_OTHER,
    KL_TAG_NUMBER, /* whole and not negative, or a truth value */
    KL_TAG_SHARE,  /* a float from 0 to 1, in millionths */
    KL_TAG_STRING,
    KL_TAG_PAIR,
    KL_TAG_LIST, /* 0 is the empty one */
    KL_TAG_OPEN_DICT,
    KL_TAG_FRAME,
    KL_TAG_STACK,
    KL_TAG_EVENT,
    KL_TAG_BLOCK,
    KL_TAG_SEGMENT,
    KL_TAG_ANNOTATION,
    KL_TAG_DICT, /* one of the few that are kept whole */
};

enum {
    KL_PAYLOAD_BITS = 60,
    KL_DICT_SLOTS = 16,
};

static inline kl_value kl_tagged(enum kl_tag tag, uint64_t payload)
{
    return (uint64_t)tag << KL_PAYLOAD_BITS | payload;
}

static inline enum kl_tag kl_tag_of(kl_value value)
{
    return (enum kl_tag)(value >> KL_PAYLOAD_BITS);
}

/* 0 if the value is of another kind. */
static inline uint64_t kl_payload(kl_value value, enum kl_tag tag)
{
    return kl_tag_of(value) == tag ? value & (((uint64_t)1 << KL_PAYLOAD_BITS) - 1) : 0;
}

/* The strings that the reader looks for. Each value is also the string's id in the dictionary. */
enum kl_word {
    KL_WORD_FIRST_ACTION = 1, /* in the order of kl_allocator_op */
    KL_WORD_FREE = KL_WORD_FIRST_ACTION + KL_ALLOCATOR_OOM + 1,
    KL_WORD_INACTIVE,
    KL_WORD_ACTIVE_ALLOCATED,
    KL_WORD_SMALL,
    KL_WORD_START,
    KL_WORD_FIRST_KEY,
    KL_KEY_ACTION = KL_WORD_FIRST_KEY,
    KL_KEY_ADDR,
    KL_KEY_ADDRESS,
    KL_KEY_BLOCKS,
    KL_KEY_COMPILE_CONTEXT,
    KL_KEY_DEVICE,
    KL_KEY_DEVICE_FREE,
    KL_KEY_FILENAME,
    KL_KEY_FRAMES,
    KL_KEY_HISTORY,
    KL_KEY_IS_EXPANDABLE,
    KL_KEY_LINE,
    KL_KEY_NAME,
    KL_KEY_POOL_ID,
    KL_KEY_REAL_SIZE,
    KL_KEY_REQUESTED_SIZE,
    KL_KEY_SEGMENT_POOL_ID,
    KL_KEY_SEGMENT_TYPE,
    KL_KEY_SIZE,
    KL_KEY_STAGE,
    KL_KEY_STATE,
    KL_KEY_STREAM,
    KL_KEY_TIME_US,
    KL_KEY_TOTAL_SIZE,
    KL_KEY_USER_METADATA,
    KL_KEY_FIRST_KEPT, /* a dict with any of these is kept whole */
    KL_KEY_SEGMENTS = KL_KEY_FIRST_KEPT,
    KL_KEY_DEVICE_TRACES,
    KL_KEY_ALLOCATOR_SETTINGS,
    KL_KEY_EXTERNAL_ANNOTATIONS,
    KL_KEY_CONF,
    KL_KEY_MAX_SPLIT_SIZE,
    KL_KEY_COLLECTION_THRESHOLD,
    KL_KEY_EXPANDABLE_SEGMENTS,
    KL_WORD_END,
};

struct kl_dict {
    uint8_t count;
    uint8_t key[KL_DICT_SLOTS];
    kl_value value[KL_DICT_SLOTS];
};

kl_value kl_dict_get(const struct kl_dict *dict, enum kl_word key);

struct kl_snapshot_event {
    uint64_t address;
    uint64_t bytes;
    uint64_t stream;
    uint64_t pool;
    uint64_t detail; /* the record's fourth field */
    uint64_t time_us;
    uint32_t stack;
    uint8_t op;
    bool empties_cache; /* these two say what is inferred to have come just before it */
    bool opens_step;
};

struct kl_snapshot_block {
    uint64_t bytes;
    uint64_t requested_bytes;
    uint32_t stack;
    bool in_use;
    bool pending;
};

struct kl_snapshot_segment {
    uint64_t address;
    uint64_t bytes;
    uint64_t stream;
    uint64_t pool;
    kl_value blocks;
    uint64_t device;
    uint32_t stack;
    bool is_small;
    bool is_expandable;
};

struct kl_annotation {
    uint64_t time_us;
    uint32_t name;
    bool starts;
};

typedef KL_LIST(kl_value) kl_values;

struct kl_objects {
    struct kl_names *names;
    const char *error; /* the first value that is invalid in a snapshot */
    uint64_t made;     /* how many objects so far */
    unsigned likely_release;
    bool dropped_stacks; /* there were too many */

    KL_LIST(kl_values) lists;
    KL_LIST(struct kl_snapshot_event) events;
    KL_LIST(struct kl_snapshot_block) blocks;
    KL_LIST(struct kl_snapshot_segment) segments;
    KL_LIST(struct kl_annotation) annotations;
    KL_LIST(struct kl_dict) kept;

    KL_LIST(struct kl_dict) open;
    KL_LIST(uint32_t) closed; /* places in `open` that are free */
    KL_LIST(struct kl_name) frames;
    struct kl_table known; /* strings, frames and stacks, by their hashes */
};

/* The dictionary must be empty. */
void kl_objects_init(struct kl_objects *objects, struct kl_names *names);
void kl_objects_free(struct kl_objects *objects);

kl_value kl_objects_string(struct kl_objects *objects, const char *text, size_t length);
kl_value kl_objects_open_dict(struct kl_objects *objects);
void kl_objects_set(struct kl_objects *objects, kl_value dict, kl_value key, kl_value value);
kl_value kl_objects_close_dict(struct kl_objects *objects, kl_value dict);

/* These take no open dicts. */
kl_value kl_objects_append(struct kl_objects *objects, kl_value list, const kl_value *items,
                           size_t count);
kl_value kl_objects_tuple(struct kl_objects *objects, const kl_value *items, size_t count);

/* Empty if the value is no list, or no dict. */
kl_values kl_items_of(const struct kl_objects *objects, kl_value list);
struct kl_dict kl_dict_of(const struct kl_objects *objects, kl_value dict);

#endif
