#include "decoder/read/snapshot/objects.h"

#include <stdio.h>
#include <stdlib.h>

#include "libkernalin/format/hash.h"

enum {
    MAX_FRAMES = 256, /* the innermost are kept, as in a recording */
    MAX_NODE_BYTES = 200,
    MAX_NAMES = 1 << 22,
    MAX_KEPT_DICTS = 1 << 16,
    PAIR_BITS = KL_PAYLOAD_BITS / 2,
};

#define MAX_TEXT_BYTES ((size_t)256 << 20)
#define MAX_SIZE ((uint64_t)1 << 56)

/* Keeps the three kinds of hash apart. */
enum {
    SEED_STRING,
    SEED_FRAME,
    SEED_NODE,
    SEED_STACK,
};

struct known {
    uint64_t hash;
    uint32_t id;
};

// clang-format off
static const char *const words[KL_WORD_END] = {
    [KL_WORD_FIRST_ACTION] = "alloc", "free_requested", "free_completed", "segment_alloc",
    "segment_free", "segment_map", "segment_unmap", "snapshot", "oom",
    [KL_WORD_FREE] = "free", "inactive", "active_allocated", "small", "START",
    [KL_WORD_FIRST_KEY] = "action", "addr", "address", "blocks", "compile_context", "device",
    "device_free", "filename", "frames", "history", "is_expandable", "line", "name", "pool_id",
    "real_size", "requested_size", "segment_pool_id", "segment_type", "size", "stage", "state",
    "stream", "time_us", "total_size", "user_metadata",
    [KL_KEY_FIRST_KEPT] = "segments", "device_traces", "allocator_settings", "external_annotations",
    "PYTORCH_CUDA_ALLOC_CONF", "max_split_size", "garbage_collection_threshold",
    "expandable_segments",
};
// clang-format on

void kl_objects_init(struct kl_objects *objects, struct kl_names *names)
{
    *objects = (struct kl_objects){.names = names, .known = KL_TABLE_OF(struct known)};
    *KL_PUSH(&objects->lists) = (kl_values){0};
    *KL_PUSH(&objects->frames) = (struct kl_name){0};
    for (unsigned word = 1; word < KL_WORD_END; word++)
        kl_objects_string(objects, words[word], strlen(words[word]));
}

void kl_objects_free(struct kl_objects *objects)
{
    for (size_t index = 0; index < objects->lists.count; index++)
        free(objects->lists.item[index].item);
    free(objects->lists.item);
    free(objects->events.item);
    free(objects->blocks.item);
    free(objects->segments.item);
    free(objects->annotations.item);
    free(objects->kept.item);
    free(objects->open.item);
    free(objects->closed.item);
    free(objects->frames.item);
    kl_table_free(&objects->known);
}

static bool has_room_for_names(struct kl_objects *objects)
{
    bool has_room = objects->known.count < MAX_NAMES && objects->names->text_bytes < MAX_TEXT_BYTES;
    objects->dropped_stacks |= !has_room;
    return has_room;
}

static uint32_t recall(const struct kl_objects *objects, uint64_t hash)
{
    const struct known *known = kl_table_find(&objects->known, hash);
    return known ? known->id : 0;
}

static uint32_t remember(struct kl_objects *objects, uint64_t hash, uint32_t id)
{
    ((struct known *)kl_table_get(&objects->known, hash))->id = id;
    return id;
}

kl_value kl_objects_string(struct kl_objects *objects, const char *text, size_t length)
{
    length = length < KL_MAX_STRING_BYTES ? length : KL_MAX_STRING_BYTES;
    uint64_t hash = kl_hash_bytes(SEED_STRING, text, length);
    uint32_t id = recall(objects, hash);
    if (!id && has_room_for_names(objects))
        id = remember(objects, hash, kl_names_append_string(objects->names, text, length));
    return kl_tagged(KL_TAG_STRING, id);
}

kl_value kl_dict_get(const struct kl_dict *dict, enum kl_word key)
{
    for (unsigned slot = 0; slot < dict->count; slot++) {
        if (dict->key[slot] == key)
            return dict->value[slot];
    }
    return kl_tagged(KL_TAG_OTHER, 0);
}

static bool has(const struct kl_dict *dict, enum kl_word key)
{
    return memchr(dict->key, (int)key, dict->count) != NULL;
}

static uint64_t get(const struct kl_dict *dict, enum kl_word key, enum kl_tag tag)
{
    return kl_payload(kl_dict_get(dict, key), tag);
}

/* A size or an address, which may be absent but must be plausible. */
static uint64_t get_size(struct kl_objects *objects, const struct kl_dict *dict, enum kl_word key)
{
    kl_value value = kl_dict_get(dict, key);
    uint64_t size = kl_payload(value, KL_TAG_NUMBER);
    if (size > MAX_SIZE || (kl_tag_of(value) != KL_TAG_NUMBER && has(dict, key)))
        objects->error = "has a size or an address that is not a plausible number";
    return size;
}

static uint64_t get_pool(const struct kl_dict *dict, enum kl_word key)
{
    uint64_t pair = get(dict, key, KL_TAG_PAIR);
    return kl_pack_pool(pair >> PAIR_BITS, pair & ((1U << PAIR_BITS) - 1));
}

kl_values kl_items_of(const struct kl_objects *objects, kl_value list)
{
    return objects->lists.item[kl_payload(list, KL_TAG_LIST)];
}

struct kl_dict kl_dict_of(const struct kl_objects *objects, kl_value dict)
{
    return kl_tag_of(dict) == KL_TAG_DICT ? objects->kept.item[kl_payload(dict, KL_TAG_DICT)]
                                          : (struct kl_dict){0};
}

kl_value kl_objects_open_dict(struct kl_objects *objects)
{
    size_t place =
        objects->closed.count ? objects->closed.item[--objects->closed.count] : objects->open.count;
    if (place == objects->open.count)
        (void)KL_PUSH(&objects->open);
    objects->open.item[place].count = 0;
    return kl_tagged(KL_TAG_OPEN_DICT, place);
}

void kl_objects_set(struct kl_objects *objects, kl_value dict, kl_value key, kl_value value)
{
    uint64_t word = kl_payload(key, KL_TAG_STRING);
    if (kl_tag_of(dict) != KL_TAG_OPEN_DICT || word < KL_WORD_FIRST_KEY || word >= KL_WORD_END)
        return;
    struct kl_dict *open = &objects->open.item[kl_payload(dict, KL_TAG_OPEN_DICT)];
    if (open->count == KL_DICT_SLOTS)
        return;
    open->key[open->count] = (uint8_t)word;
    open->value[open->count++] = value;
}

static bool is_native_file(const char *file)
{
    static const char *const endings[] = {".c", ".cc",  ".cpp", ".cxx", ".cu", ".cuh",
                                          ".h", ".hpp", ".inc", ".tcc", ".S",  ".so"};
    return kl_is_among(strrchr(file, '.'), endings, KL_COUNT(endings)) || !*file || *file == '?';
}

/* C++ frames are left out, but for the one that names a node of the backward pass. A recording
 * has that as a mangled type. */
static struct kl_name convert_frame(struct kl_objects *objects, struct kl_frame frame)
{

    const char *file = kl_string(objects->names, frame.file);
    const char *function = kl_string(objects->names, frame.function);
    if (file && frame.line && !is_native_file(file))
        return (struct kl_name){.kind = KL_NAME_PYTHON_FRAME, .frame = frame};
    const struct kl_framework_row *row = kl_frame_means(NULL, function, KL_BACKWARD_NODE);
    if (!row)
        return (struct kl_name){0};
    function = kl_after_prefix(row, function);
    const char *end = strstr(function, "::apply(");
    if (!end || end == function)
        return (struct kl_name){0};
    char mangled[MAX_NODE_BYTES + 8];
    int length = end - function < MAX_NODE_BYTES ? (int)(end - function) : MAX_NODE_BYTES;
    snprintf(mangled, sizeof mangled, "%d%.*s", length, length, function);
    kl_value node = kl_objects_string(objects, mangled, strlen(mangled));
    return (struct kl_name){.kind = KL_NAME_BACKWARD_NODE,
                            .frame.function = (uint32_t)kl_payload(node, KL_TAG_STRING)};
}

static kl_value make_frame(struct kl_objects *objects, const struct kl_dict *dict)
{
    struct kl_frame frame = {0, (uint32_t)get(dict, KL_KEY_FILENAME, KL_TAG_STRING),
                             (uint32_t)get(dict, KL_KEY_NAME, KL_TAG_STRING),
                             (uint32_t)get(dict, KL_KEY_LINE, KL_TAG_NUMBER)};
    uint64_t hash = kl_hash_bytes(SEED_FRAME, &frame, sizeof frame);
    uint32_t place = recall(objects, hash);
    if (!place && has_room_for_names(objects)) {
        struct kl_name converted = convert_frame(objects, frame);
        place = remember(objects, hash, (uint32_t)objects->frames.count);
        *KL_PUSH(&objects->frames) = converted;
    }
    return kl_tagged(KL_TAG_FRAME, place);
}

/* The schema has grown with the releases, which is a snapshot's only clue to its PyTorch
 * release. */
static unsigned release_suggested_by(const struct kl_dict *event)
{
    if (has(event, KL_KEY_POOL_ID))
        return 213;
    if (has(event, KL_KEY_USER_METADATA))
        return 211;
    return has(event, KL_KEY_COMPILE_CONTEXT) ? 208 : 207;
}

static kl_value make_event(struct kl_objects *objects, const struct kl_dict *dict)
{
    uint64_t action = get(dict, KL_KEY_ACTION, KL_TAG_STRING);
    struct kl_snapshot_event *event = KL_PUSH(&objects->events);
    *event = (struct kl_snapshot_event){
        .address = get_size(objects, dict, KL_KEY_ADDR),
        .bytes = get_size(objects, dict, KL_KEY_SIZE),
        .stream = get(dict, KL_KEY_STREAM, KL_TAG_NUMBER),
        .pool = get_pool(dict, KL_KEY_POOL_ID),
        .detail = get_size(objects, dict, KL_KEY_DEVICE_FREE),
        .time_us = get(dict, KL_KEY_TIME_US, KL_TAG_NUMBER),
        .stack = (uint32_t)get(dict, KL_KEY_FRAMES, KL_TAG_STACK),
        .op = KL_ALLOCATOR_SNAPSHOT, /* an unknown action changes nothing */
    };
    if (action >= KL_WORD_FIRST_ACTION && action < KL_WORD_FREE)
        event->op = (uint8_t)(action - KL_WORD_FIRST_ACTION);
    else if (action == KL_WORD_FREE)
        event->op = KL_TENSOR_FREE_COMPLETED;
    if (!objects->likely_release)
        objects->likely_release = release_suggested_by(dict);
    return kl_tagged(KL_TAG_EVENT, objects->events.count - 1);
}

/* In 2023 a block's size and stack were in the first entry of its history. */
static kl_value make_block(struct kl_objects *objects, const struct kl_dict *dict)
{
    uint64_t state = get(dict, KL_KEY_STATE, KL_TAG_STRING);
    struct kl_snapshot_block block = {
        .bytes = get_size(objects, dict, KL_KEY_SIZE),
        .requested_bytes = get_size(
            objects, dict, has(dict, KL_KEY_REAL_SIZE) ? KL_KEY_REAL_SIZE : KL_KEY_REQUESTED_SIZE),
        .stack = (uint32_t)get(dict, KL_KEY_FRAMES, KL_TAG_STACK),
        .in_use = state != KL_WORD_INACTIVE,
        .pending = state != KL_WORD_INACTIVE && state != KL_WORD_ACTIVE_ALLOCATED,
    };
    kl_values history = kl_items_of(objects, kl_dict_get(dict, KL_KEY_HISTORY));
    if (history.count && kl_tag_of(history.item[0]) == KL_TAG_BLOCK) {
        const struct kl_snapshot_block *latest =
            &objects->blocks.item[kl_payload(history.item[0], KL_TAG_BLOCK)];
        block.requested_bytes = latest->requested_bytes;
        block.stack = latest->stack;
    }
    *KL_PUSH(&objects->blocks) = block;
    return kl_tagged(KL_TAG_BLOCK, objects->blocks.count - 1);
}

static kl_value make_segment(struct kl_objects *objects, const struct kl_dict *dict)
{
    *KL_PUSH(&objects->segments) = (struct kl_snapshot_segment){
        .address = get_size(objects, dict, KL_KEY_ADDRESS),
        .bytes = get_size(objects, dict, KL_KEY_TOTAL_SIZE),
        .stream = get(dict, KL_KEY_STREAM, KL_TAG_NUMBER),
        .pool = get_pool(dict, KL_KEY_SEGMENT_POOL_ID),
        .blocks = kl_dict_get(dict, KL_KEY_BLOCKS),
        .device = get(dict, KL_KEY_DEVICE, KL_TAG_NUMBER),
        .stack = (uint32_t)get(dict, KL_KEY_FRAMES, KL_TAG_STACK),
        .is_small = get(dict, KL_KEY_SEGMENT_TYPE, KL_TAG_STRING) == KL_WORD_SMALL,
        .is_expandable = get(dict, KL_KEY_IS_EXPANDABLE, KL_TAG_NUMBER) != 0,
    };
    return kl_tagged(KL_TAG_SEGMENT, objects->segments.count - 1);
}

static kl_value make_annotation(struct kl_objects *objects, const struct kl_dict *dict)
{
    *KL_PUSH(&objects->annotations) = (struct kl_annotation){
        get(dict, KL_KEY_TIME_US, KL_TAG_NUMBER), (uint32_t)get(dict, KL_KEY_NAME, KL_TAG_STRING),
        get(dict, KL_KEY_STAGE, KL_TAG_STRING) == KL_WORD_START};
    return kl_tagged(KL_TAG_ANNOTATION, objects->annotations.count - 1);
}

static kl_value keep_if_wanted(struct kl_objects *objects, const struct kl_dict *dict)
{
    for (unsigned slot = 0; slot < dict->count && objects->kept.count < MAX_KEPT_DICTS; slot++) {
        if (dict->key[slot] >= KL_KEY_FIRST_KEPT) {
            *KL_PUSH(&objects->kept) = *dict;
            return kl_tagged(KL_TAG_DICT, objects->kept.count - 1);
        }
    }
    return kl_tagged(KL_TAG_OTHER, 0);
}

kl_value kl_objects_close_dict(struct kl_objects *objects, kl_value dict)
{
    static const struct {
        enum kl_word key;
        kl_value (*make)(struct kl_objects *objects, const struct kl_dict *dict);
    } kinds[] = {
        {KL_KEY_FILENAME, make_frame},     {KL_KEY_ACTION, make_event},
        {KL_KEY_TOTAL_SIZE, make_segment}, {KL_KEY_STATE, make_block},
        {KL_KEY_REAL_SIZE, make_block},    {KL_KEY_STAGE, make_annotation},
    };
    uint32_t place = (uint32_t)kl_payload(dict, KL_TAG_OPEN_DICT);
    const struct kl_dict *open = &objects->open.item[place];
    *KL_PUSH(&objects->closed) = place;
    for (size_t index = 0; index < KL_COUNT(kinds); index++) {
        if (has(open, kinds[index].key)) {
            objects->made++;
            return kinds[index].make(objects, open);
        }
    }
    return keep_if_wanted(objects, open);
}

static uint32_t push_frame(struct kl_objects *objects, uint32_t caller, struct kl_name frame)
{
    frame.frame.caller = caller;
    uint64_t hash = kl_hash_bytes(SEED_NODE, &frame.frame, sizeof frame.frame);
    uint32_t id = recall(objects, hash);
    return id ? id : remember(objects, hash, kl_names_append(objects->names, frame));
}

/* `outer` are frames around those of `inner`, which is a stack already. */
static uint32_t make_stack(struct kl_objects *objects, uint32_t inner, const kl_value *outer,
                           size_t outer_count)
{
    uint64_t hash =
        kl_hash_bytes(kl_hash_mix(SEED_STACK, inner), outer, outer_count * sizeof *outer);
    const struct known *known = kl_table_find(&objects->known, hash);
    if (known || !has_room_for_names(objects))
        return known ? known->id : 0;
    struct kl_name frames[MAX_FRAMES];
    size_t count = 0;
    for (const struct kl_name *frame = NULL;
         count < MAX_FRAMES && (frame = kl_frame(objects->names, inner));
         inner = frame->frame.caller)
        frames[count++] = *frame;
    for (size_t index = 0; index < outer_count && count < MAX_FRAMES; index++) {
        frames[count] = objects->frames.item[kl_payload(outer[index], KL_TAG_FRAME)];
        count += frames[count].kind != 0;
    }
    uint32_t stack = 0;
    while (count--)
        stack = push_frame(objects, stack, frames[count]);
    return remember(objects, hash, stack);
}

kl_value kl_objects_append(struct kl_objects *objects, kl_value list, const kl_value *items,
                           size_t count)
{
    bool is_empty = list == kl_tagged(KL_TAG_LIST, 0);
    if (!count || (kl_tag_of(list) != KL_TAG_LIST && kl_tag_of(list) != KL_TAG_STACK))
        return list;
    if (kl_tag_of(list) == KL_TAG_STACK || (is_empty && kl_tag_of(items[0]) == KL_TAG_FRAME))
        return kl_tagged(KL_TAG_STACK, make_stack(objects, (uint32_t)kl_payload(list, KL_TAG_STACK),
                                                  items, count));
    if (is_empty) {
        list = kl_tagged(KL_TAG_LIST, objects->lists.count);
        *KL_PUSH(&objects->lists) = (kl_values){0};
    }
    kl_values *values = &objects->lists.item[kl_payload(list, KL_TAG_LIST)];
    values->item = kl_grow(values->item, &values->capacity, values->count + count, sizeof *items);
    memcpy(values->item + values->count, items, count * sizeof *items);
    values->count += count;
    objects->made += kl_tag_of(items[0]) == KL_TAG_EVENT;
    return list;
}

kl_value kl_objects_tuple(struct kl_objects *objects, const kl_value *items, size_t count)
{
    if (count != 2 || kl_tag_of(items[0]) != KL_TAG_NUMBER || kl_tag_of(items[1]) != KL_TAG_NUMBER)
        return kl_objects_append(objects, kl_tagged(KL_TAG_LIST, 0), items, count);
    uint64_t mask = (1U << PAIR_BITS) - 1;
    return kl_tagged(KL_TAG_PAIR, (items[0] & mask) << PAIR_BITS | (items[1] & mask));
}
