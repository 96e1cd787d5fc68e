#include "decoder/read/names.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_TEXT_BYTES = 64 << 20 /* many times what a recorder keeps */
};

static bool add_string_part(struct kl_names *names, struct kl_name *name, const uint8_t *payload,
                            size_t bytes)
{
    struct kl_string_part part;
    if (bytes < sizeof part)
        return false;
    memcpy(&part, payload, sizeof part);
    bytes -= sizeof part;
    if (!name->kind) {
        if (names->text_bytes + part.total_bytes > MAX_TEXT_BYTES)
            return false;
        names->text_bytes += part.total_bytes;
        name->kind = KL_NAME_STRING;
        name->text_bytes = part.total_bytes;
        name->text = kl_new(part.total_bytes + 1U, 1);
    }
    if (name->kind != KL_NAME_STRING || part.offset + bytes > name->text_bytes)
        return false;
    memcpy(name->text + part.offset, payload + sizeof part, bytes);
    return true;
}

static bool is_frame(unsigned kind)
{
    return kind >= KL_NAME_PYTHON_FRAME && kind <= KL_NAME_BACKWARD_NODE;
}

static void add_product(struct kl_names *names, const uint8_t *payload, size_t bytes)
{
    struct kl_stack_product product = {0};
    memcpy(&product, payload, bytes < sizeof product ? bytes : sizeof product);
    if (product.rank <= KL_MAX_RANK && bytes >= kl_product_bytes(product.rank))
        *KL_PUSH(&names->products) = product;
}

static bool add(struct kl_names *names, const struct kl_name_head *head, const uint8_t *payload)
{
    if (!head->id || head->id > KL_MAX_NAME_ID)
        return false;
    names->by_id = kl_grow(names->by_id, &names->capacity, head->id + 1, sizeof *names->by_id);
    struct kl_name *name = &names->by_id[head->id];
    if (head->kind == KL_NAME_STRING)
        return add_string_part(names, name, payload, head->payload_bytes);
    if (name->kind || !head->kind)
        return true;
    if (head->kind == KL_NAME_OPERATOR_CALL) {
        name->operator_call = kl_copy_operator_call(payload, head->payload_bytes);
        name->kind = name->operator_call ? head->kind : 0;
        return name->operator_call != NULL;
    }
    /* A later version may have made the payload longer, or added a kind. */
    name->kind = head->kind;
    memcpy(&name->device, payload,
           head->payload_bytes < sizeof name->device ? head->payload_bytes : sizeof name->device);
    if (is_frame(name->kind) && name->frame.caller >= head->id)
        name->frame.caller = 0;
    if (name->kind == KL_NAME_BACKWARD_NODE && name->frame.line >= head->id)
        name->frame.line = 0;
    if (name->kind == KL_NAME_MODULE && name->module.parent >= head->id)
        name->module.parent = 0;
    if (name->kind == KL_NAME_PRODUCT)
        add_product(names, payload, head->payload_bytes);
    if (name->kind == KL_NAME_GENERATED_LINE)
        memcpy(KL_PUSH(&names->generated_lines), &name->frame, sizeof(struct kl_generated_line));
    if (name->kind == KL_NAME_DEVICE && name->device.index < KL_MAX_DEVICES)
        names->device_id[name->device.index] = head->id;
    if (name->kind == KL_NAME_LIMITS && name->limits.device < KL_MAX_DEVICES)
        names->limits_id[name->limits.device] = head->id;
    if (name->kind == KL_NAME_FACT && name->fact.key < KL_FACT_KEYS &&
        head->id > names->fact_id[name->fact.key])
        names->fact_id[name->fact.key] = head->id;
    return true;
}

bool kl_names_add(struct kl_names *names, const uint8_t *entries, size_t bytes)
{
    for (size_t at = 0; at < bytes;) {
        struct kl_name_head head;
        if (bytes - at < sizeof head)
            return false;
        memcpy(&head, entries + at, sizeof head);
        if (kl_name_bytes(head.payload_bytes) > bytes - at ||
            !add(names, &head, entries + at + sizeof head))
            return false;
        at += kl_name_bytes(head.payload_bytes);
    }
    return true;
}

uint32_t kl_names_append(struct kl_names *names, struct kl_name name)
{
    uint32_t id = ++names->appended;
    names->by_id = kl_grow(names->by_id, &names->capacity, id + 1, sizeof *names->by_id);
    names->by_id[id] = name;
    return id;
}

uint32_t kl_names_append_string(struct kl_names *names, const char *text, size_t length)
{
    struct kl_name name = {.kind = KL_NAME_STRING, .text = kl_new(length + 1, 1)};
    memcpy(name.text, text, length);
    names->text_bytes += length;
    return kl_names_append(names, name);
}

void kl_names_free(struct kl_names *names)
{
    for (size_t id = 0; id < names->capacity; id++) {
        if (names->by_id[id].kind == KL_NAME_STRING)
            free(names->by_id[id].text);
        else if (names->by_id[id].kind == KL_NAME_OPERATOR_CALL)
            free(names->by_id[id].operator_call);
    }
    free(names->by_id);
    free(names->products.item);
    free(names->generated_lines.item);
}

const char *kl_string(const struct kl_names *names, uint64_t id)
{
    const struct kl_name *name = kl_name(names, id, KL_NAME_STRING);
    return name ? name->text : NULL;
}

const struct kl_name *kl_frame(const struct kl_names *names, uint64_t id)
{
    return id < names->capacity && is_frame(names->by_id[id].kind) ? &names->by_id[id] : NULL;
}

const struct kl_device *kl_device(const struct kl_names *names, unsigned index)
{
    uint32_t id = index < KL_MAX_DEVICES ? names->device_id[index] : 0;
    return id ? &names->by_id[id].device : NULL;
}

const struct kl_limits *kl_limits(const struct kl_names *names, unsigned device)
{
    uint32_t id = device < KL_MAX_DEVICES ? names->limits_id[device] : 0;
    return id ? &names->by_id[id].limits : NULL;
}

const char *kl_fact(const struct kl_names *names, enum kl_fact_key key)
{
    uint32_t id = names->fact_id[key];
    return id ? kl_string(names, names->by_id[id].fact.text) : NULL;
}

/* A file's entries are in the order of their lines. */
uint32_t kl_source_of_generated(const struct kl_names *names, const struct kl_frame *frame)
{
    for (size_t index = names->generated_lines.count; index--;) {
        const struct kl_generated_line *entry = &names->generated_lines.item[index];
        if (entry->file == frame->file && entry->line <= frame->line)
            return entry->stack;
    }
    return 0;
}

const struct kl_framework_row *kl_stack_means(const struct kl_names *names, uint32_t stack,
                                              enum kl_meaning meaning)
{
    const struct kl_framework_row *row = NULL;
    for (const struct kl_name *frame = NULL; !row && (frame = kl_frame(names, stack));
         stack = frame->frame.caller)
        row = kl_frame_means(kl_string(names, frame->frame.file),
                             kl_string(names, frame->frame.function), meaning);
    return row;
}

const struct kl_framework_row *kl_any_file_means(const struct kl_names *names,
                                                 enum kl_meaning meaning, const char *framework)
{
    for (size_t id = 0; id < names->capacity; id++) {
        const struct kl_framework_row *row = kl_file_means(kl_string(names, id), meaning);
        if (row && (!framework || strcmp(row->framework, framework) == 0))
            return row;
    }
    return NULL;
}

const struct kl_framework_row *kl_launch_means(const struct kl_names *names, uint64_t kernel,
                                               enum kl_meaning meaning)
{
    const struct kl_name *name = kl_name(names, kernel, KL_NAME_KERNEL);
    return name ? kl_kernel_means(kl_string(names, name->kernel.name), meaning) : NULL;
}

bool kl_bypasses_cache(const struct kl_names *names)
{
    const char *route = kl_fact(names, KL_FACT_ALLOCATOR_ROUTE);
    return route && strcmp(route, "driver") == 0;
}
