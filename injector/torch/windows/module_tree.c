#include "injector/torch/windows/module_tree.h"

#include "injector/torch/windows/labels.h"
#include "injector/torch/windows/python_objects.h"
#include "injector/torch/windows/room.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/thread.h"
#include "libkernalin/window.h"

enum {
    SLOT_BITS = 16,
    MAX_DEPTH = 32,
    MAX_OBJECTS = 8192, /* in one listing, which must not flood the staging blocks */
    MAX_NAME_BYTES = 128,
    MAX_CLASSES = 16, /* among one module's children */
    /* What the map has for an object: the module's id, the listing that found it, and this. */
    IS_ROOT = 1 << 30,
    LAST_LISTING = (IS_ROOT >> KL_NAME_ID_BITS) - 1,
};

/* Written under the GIL. */
static struct {
    struct kl_map objects;
    uint32_t generation;
    _Atomic uint32_t window; /* that the map is of */
    uint32_t listing;        /* within that window, from 1 */
    uint32_t requests;       /* of windows, as of the latest listing */
    uint32_t first_fresh_listing;
    uint32_t objects_left;
} known;

struct class_count {
    const void *type;
    uint32_t count;
};

static uint64_t key_of(const void *object)
{
    return kl_hash_mix((uintptr_t)object, kl_word_at(object, KL_PY_TYPE) << 16);
}

static uint32_t entry_of(const void *object)
{
    uint32_t entry = 0;
    return known.window == kl_window_number() && kl_map_get(&known.objects, key_of(object), &entry)
               ? entry
               : 0;
}

static uint32_t listing_of(uint32_t entry)
{
    return entry >> KL_NAME_ID_BITS & LAST_LISTING;
}

uint32_t kl_module_id(const void *object)
{
    return entry_of(object) & KL_MAX_NAME_ID;
}

/* False if the listing has met the object already, or has grown too long. */
static bool take_in(const void *object, uint32_t entry)
{
    if (!known.objects_left || listing_of(entry_of(object)) == known.listing)
        return false;
    known.objects_left--;
    kl_map_put(&known.objects, key_of(object), entry | known.listing << KL_NAME_ID_BITS);
    return true;
}

static uint32_t intern_module(uint32_t parent, const char *name, const void *object,
                              uint32_t repeats)
{
    int saved_errno = 0;
    const char *class_name = kl_pointer_at(kl_pointer_at(object, KL_PY_TYPE), KL_PY_TYPE_NAME);
    size_t name_bytes = strlen(name);
    size_t class_bytes = strnlen(class_name, MAX_NAME_BYTES);
    struct kl_module module = {
        parent, parent ? kl_dictionary_find(KL_NAME_STRING, name, name_bytes) : 0,
        kl_dictionary_find(KL_NAME_STRING, class_name, class_bytes), repeats};
    uint32_t id = kl_dictionary_find(KL_NAME_MODULE, &module, sizeof module);
    if (id || !kl_enter(&saved_errno))
        return id;
    kl_dictionary_lock();
    if (kl_take_room(KL_ROOM_FOR_TENSORS, kl_name_bytes(sizeof module) + name_bytes, true)) {
        module.name = parent ? kl_intern_bytes(name, name_bytes) : 0;
        module.class_name = kl_intern_bytes(class_name, class_bytes);
        id = kl_intern(KL_NAME_MODULE, &module, sizeof module);
    }
    kl_dictionary_unlock();
    kl_leave(saved_errno);
    return id;
}

static void label_each(void *tensors, enum kl_label_op label, uint32_t module)
{
    for (struct kl_dict_cursor item = {0}; kl_dict_next(tensors, &item);) {
        if (kl_is_instance(item.value, KL_CLASS_TENSOR) && take_in(item.value, module))
            kl_label_tensor(item.value, label, module);
    }
}

static bool read_child(const struct kl_dict_cursor *child, char name[MAX_NAME_BYTES])
{
    return kl_is_instance(child->value, KL_CLASS_MODULE) &&
           kl_is_instance(child->key, KL_CLASS_STRING) &&
           kl_python_copy_text(child->key, name, MAX_NAME_BYTES);
}

/* The count of the numbered children that have this one's class. NULL if it is not numbered. */
static uint32_t *count_for(struct class_count counts[MAX_CLASSES], const char *name,
                           const void *child)
{
    const void *type = kl_pointer_at(child, KL_PY_TYPE);
    if (!*name || name[strspn(name, "0123456789")])
        return NULL;
    for (struct class_count *count = counts; count < counts + MAX_CLASSES; count++) {
        if (count->type && count->type != type)
            continue;
        count->type = type;
        return &count->count;
    }
    return NULL;
}

static void list_module(void *module, uint32_t id, unsigned depth)
{
    struct class_count counts[MAX_CLASSES] = {0};
    char name[MAX_NAME_BYTES];
    if (!take_in(module, id | (depth ? 0 : IS_ROOT)))
        return;
    void *attributes = kl_attributes_of(module);
    void *children = depth < MAX_DEPTH ? kl_dict_item(attributes, "_modules") : NULL;
    label_each(kl_dict_item(attributes, "_parameters"), KL_LABEL_PARAMETER, id);
    label_each(kl_dict_item(attributes, "_buffers"), KL_LABEL_BUFFER, id);
    for (struct kl_dict_cursor child = {0}; kl_dict_next(children, &child);) {
        uint32_t *count = read_child(&child, name) ? count_for(counts, name, child.value) : NULL;
        if (count)
            ++*count;
    }
    for (struct kl_dict_cursor child = {0}; known.objects_left && kl_dict_next(children, &child);) {
        if (!read_child(&child, name))
            continue;
        const uint32_t *count = count_for(counts, name, child.value);
        uint32_t repeats = count ? *count : 1;
        uint32_t child_id =
            id ? intern_module(id, repeats > 1 ? KL_REPEATED_MODULE : name, child.value, repeats)
               : 0;
        list_module(child.value, child_id, depth + 1);
    }
    label_each(attributes, KL_LABEL_BUFFER, id);
}

static bool follow_window(void)
{
    if (known.generation != kl_session_generation) {
        if (!kl_map_open_cache(&known.objects, SLOT_BITS))
            return false;
        known.generation = kl_session_generation;
    }
    if (known.window != kl_window_number()) {
        kl_map_clear(&known.objects);
        known.listing = 0;
        known.window = kl_window_number();
    }
    if (known.requests != kl_window_requests()) {
        known.requests = kl_window_requests();
        known.first_fresh_listing = known.listing + 1;
    }
    return known.listing < LAST_LISTING;
}

static bool begin_listing(const void *root, bool refreshes)
{
    if (!follow_window())
        return false;
    uint32_t entry = entry_of(root);
    if (entry && !(refreshes && entry & IS_ROOT && listing_of(entry) < known.first_fresh_listing))
        return false;
    known.listing++;
    known.objects_left = MAX_OBJECTS;
    return true;
}

/* A map that grows starts empty, and the root is then listed again. */
void kl_list_modules(void *root, bool refreshes)
{
    while (kl_window_is_open() && begin_listing(root, refreshes)) {
        list_module(root, intern_module(0, "", root, 1), 0);
        kl_window_spend(MAX_OBJECTS - known.objects_left);
        refreshes = false;
    }
}

void kl_list_optimizer(void *optimizer)
{
    void *attributes = kl_attributes_of(optimizer);
    void *groups = kl_dict_item(attributes, "param_groups");
    void *group = NULL;
    if (!begin_listing(optimizer, true))
        return;
    take_in(optimizer, IS_ROOT);
    for (size_t index = 0; (group = kl_list_item(groups, index)); index++) {
        void *parameters = kl_dict_item(group, "params");
        void *parameter = NULL;
        for (size_t place = 0; (parameter = kl_list_item(parameters, place)); place++) {
            if (!kl_module_id(parameter) && take_in(parameter, 0))
                kl_label_tensor(parameter, KL_LABEL_PARAMETER, 0);
        }
    }
    for (struct kl_dict_cursor item = {0}; kl_dict_next(kl_dict_item(attributes, "state"), &item);)
        label_each(item.value, KL_LABEL_OPTIMIZER_STATE, kl_module_id(item.key));
    kl_window_spend(MAX_OBJECTS - known.objects_left);
}
