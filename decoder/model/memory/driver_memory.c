#include "decoder/model/memory/driver_memory.h"

#include <string.h>

struct allocation {
    uint64_t address;
    uint64_t bytes;
    uint64_t owner;
    uint64_t born_work;
    int64_t born_ns;
    uint32_t stack;
    uint32_t native_stack;
    uint32_t sequence;
    uint32_t mappings; /* physical memory lasts until it is both released and unmapped */
    bool released;
    bool is_claimed;
    uint8_t space;
    uint8_t device;
};

void kl_driver_memory_init(struct kl_driver_memory *memory)
{
    memset(memory, 0, sizeof *memory);
    for (unsigned domain = 0; domain < KL_DOMAINS; domain++)
        memory->live[domain] = KL_TABLE_OF(struct allocation);
}

static bool is_on_device(const struct allocation *allocation)
{
    return allocation->device < KL_MAX_DEVICES &&
           (allocation->space <= KL_SPACE_STREAM_ORDERED || allocation->space == KL_SPACE_PHYSICAL);
}

static void tell_listener(const struct kl_driver_memory *memory,
                          const struct allocation *allocation, bool was_foreign)
{
    if (allocation->is_claimed || !kl_is_resident(allocation->space, allocation->device) ||
        !memory->listener[allocation->device])
        return;
    memory->on_foreign_end(memory->listener[allocation->device],
                           (struct kl_foreign){allocation->bytes, allocation->born_work,
                                               allocation->born_ns, allocation->stack,
                                               allocation->native_stack},
                           was_foreign);
}

static void drop(struct kl_driver_memory *memory, struct allocation *allocation)
{
    tell_listener(memory, allocation, true);
    if (is_on_device(allocation) && allocation->space == KL_SPACE_MANAGED)
        memory->managed_bytes[allocation->device] -= allocation->bytes;
    if (is_on_device(allocation))
        memory->bytes[allocation->device] -= allocation->bytes;
    kl_table_remove(&memory->live[kl_space_domain(allocation->space)], allocation);
}

static struct allocation *add(struct kl_driver_memory *memory, struct allocation made)
{
    struct kl_table *table = &memory->live[kl_space_domain(made.space)];
    struct allocation *held = kl_table_find(table, made.address);
    if (held) /* its free has not returned yet */
        drop(memory, held);
    held = kl_table_get(table, made.address);
    *held = made;
    if (!is_on_device(held))
        return held;
    memory->bytes[made.device] += made.bytes;
    memory->managed_bytes[made.device] += made.space == KL_SPACE_MANAGED ? made.bytes : 0;
    memory->uses_pools[made.device] |= made.space == KL_SPACE_STREAM_ORDERED;
    if (memory->bytes[made.device] > memory->peak_bytes[made.device])
        memory->peak_bytes[made.device] = memory->bytes[made.device];
    return held;
}

/* A keyframe has the mappings of a released handle, but not the handle. */
static void map(struct kl_driver_memory *memory, const struct allocation *mapping, bool restated)
{
    struct allocation *physical = kl_table_find(&memory->live[KL_DOMAIN_HANDLE], mapping->owner);
    if (!physical && restated) {
        struct allocation released = *mapping;
        released.address = mapping->owner;
        released.released = true;
        released.space = KL_SPACE_PHYSICAL;
        physical = add(memory, released);
    }
    if (physical)
        physical->mappings++;
}

static void unmap(struct kl_driver_memory *memory, const struct kl_record *record)
{
    for (uint64_t done = 0; done < record->field[KL_BYTES];) {
        struct allocation *mapping =
            kl_table_find(&memory->live[KL_DOMAIN_MAPPING], record->field[KL_ADDRESS] + done);
        if (!mapping || !kl_free_ends(record, mapping->sequence))
            return;
        struct allocation *physical =
            kl_table_find(&memory->live[KL_DOMAIN_HANDLE], mapping->owner);
        if (physical && physical->mappings && !--physical->mappings && physical->released)
            drop(memory, physical);
        done += mapping->bytes;
        drop(memory, mapping);
    }
}

static void release(struct kl_driver_memory *memory, const struct kl_record *record,
                    struct kl_driver_change *change)
{
    struct allocation *held =
        kl_table_find(&memory->live[kl_space_domain(record->op)], record->field[KL_ADDRESS]);
    if (!held || held->released || !kl_free_ends(record, held->sequence))
        return;
    *change = (struct kl_driver_change){held->bytes, held->space, held->device};
    held->released = true;
    if (!held->mappings)
        drop(memory, held);
}

static void end_context(struct kl_driver_memory *memory, const struct kl_record *end)
{
    for (unsigned domain = 0; domain < KL_DOMAINS; domain++) {
        for (size_t index = memory->live[domain].count; index--;) {
            struct allocation *held = kl_table_at(&memory->live[domain], index);
            if (kl_context_end_frees(end, held->space, held->device, held->owner))
                drop(memory, held);
        }
    }
}

struct kl_driver_change kl_driver_memory_apply(struct kl_driver_memory *memory,
                                               const struct kl_event *event, uint64_t work_done)
{
    const struct kl_record *record = &event->record;
    struct kl_driver_change change = {0, record->op, record->device};
    if (record->kind == KL_CONTEXT) {
        end_context(memory, record);
    } else if (record->kind == KL_DRIVER_ALLOC) {
        struct allocation made = {
            .address = record->field[KL_ADDRESS],
            .bytes = record->field[KL_BYTES],
            .owner = record->field[KL_DRIVER_OWNER],
            .born_work = work_done,
            .born_ns = event->ns,
            .stack = record->stack,
            .native_stack = (uint32_t)record->field[KL_DRIVER_NATIVE_STACK],
            .sequence = record->sequence,
            .space = record->op,
            .device = record->device,
        };
        add(memory, made);
        if (record->op == KL_SPACE_MAPPING)
            map(memory, &made, event->signal == KL_RESTATED);
        else
            change.bytes = made.bytes;
    } else if (record->op == KL_SPACE_MAPPING) {
        unmap(memory, record);
    } else {
        release(memory, record, &change);
    }
    return change;
}

static void claim(const struct kl_driver_memory *memory, struct allocation *allocation)
{
    if (!allocation)
        return;
    tell_listener(memory, allocation, false);
    allocation->is_claimed = true;
}

/* A segment of a pool with its own allocator may have been mapped, too. */
bool kl_driver_memory_claim(struct kl_driver_memory *memory, uint64_t address, uint64_t bytes,
                            bool is_mapped)
{
    struct allocation *whole =
        is_mapped ? NULL : kl_table_find(&memory->live[KL_DOMAIN_DEVICE], address);
    uint64_t done = 0;
    claim(memory, whole);
    while (done < bytes) {
        const struct allocation *mapping =
            kl_table_find(&memory->live[KL_DOMAIN_MAPPING], address + done);
        if (!mapping || !mapping->bytes || mapping->bytes > bytes)
            break;
        claim(memory, kl_table_find(&memory->live[KL_DOMAIN_HANDLE], mapping->owner));
        done += mapping->bytes;
    }
    return whole || done;
}

void kl_driver_memory_clear(struct kl_driver_memory *memory)
{
    for (unsigned domain = 0; domain < KL_DOMAINS; domain++) {
        struct kl_table *live = &memory->live[domain];
        while (live->count)
            drop(memory, kl_table_at(live, live->count - 1));
    }
}

void kl_driver_memory_free(struct kl_driver_memory *memory)
{
    for (unsigned domain = 0; domain < KL_DOMAINS; domain++)
        kl_table_free(&memory->live[domain]);
}
