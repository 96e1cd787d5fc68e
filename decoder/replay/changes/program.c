#include "decoder/replay/changes/program.h"

#include <stdlib.h>

enum {
    MOST_TENSORS = 1 << 18, /* tens of steps of a large model */
    TENSORS_AFTER_PEAK = MOST_TENSORS / 4,
    ROLE_MASK = (1 << KL_SCRIPT_ROLE_BITS) - 1,
};

struct slot {
    uint64_t bytes;
    uint32_t stack;
    uint32_t lane;
    uint32_t number;
    uint32_t place; /* in the program plus one, or 0 before the stretch */
    bool is_freed;
    bool is_older; /* than the script */
};

struct numbered_place {
    uint64_t key;
    size_t place;
};

struct reading {
    struct kl_program *program;
    const struct kl_replay_script *script;
    uint32_t first_number; /* of the stretch */
    uint32_t last_number;
    uint32_t number;
    uint32_t lane;
    uint64_t time;
    bool is_in_stretch;
    bool is_done;
    KL_LIST(struct slot) slots;
    struct kl_table tensor_places;  /* by number */
    struct kl_table control_places; /* by their first number, before the stretch */
    struct kl_spool_cursor cursor;
};

static uint32_t number_at_peak(const struct kl_device_memory *memory)
{
    const struct kl_moment *peak = &memory->cache.moment[KL_AT_PEAK];
    uint32_t number = 0;
    for (size_t index = 0; index < peak->blocks.count; index++)
        number =
            peak->blocks.item[index].number > number ? peak->blocks.item[index].number : number;
    return number;
}

static uint32_t add_tensor(struct reading *reading, const struct slot *slot, bool is_initial)
{
    kl_program_tensors *tensors = &reading->program->tensors;
    struct kl_origins *origins = reading->program->whatif->memory->process->origins;
    reading->time += 1 << KL_TIME_SHIFT;
    *KL_PUSH(tensors) = (struct kl_program_tensor){
        .bytes = slot->bytes,
        .born = reading->time,
        .freed = KL_NEVER,
        .reusable = KL_NEVER,
        .stack = slot->stack,
        .lane = slot->lane,
        .origin = kl_origin_of_life(origins, slot->stack, !slot->is_older),
        .role = KL_TEMPORARIES,
        .is_initial = is_initial,
    };
    ((struct numbered_place *)kl_table_get(&reading->tensor_places, slot->number))->place =
        tensors->count - 1;
    return (uint32_t)tensors->count;
}

static void begin_stretch(struct reading *reading)
{
    reading->is_in_stretch = true;
    for (size_t index = 0; index < reading->slots.count; index++) {
        struct slot *slot = &reading->slots.item[index];
        if (!slot->is_freed)
            slot->place = add_tensor(reading, slot, true);
    }
}

static void read_initial_state(struct reading *reading)
{
    const struct kl_replay_script *script = reading->script;
    for (size_t index = 0; index < script->initial_blocks.count; index++)
        *KL_PUSH(&reading->slots) = (struct slot){.is_freed = true};
    for (size_t index = 0; index < script->initial_blocks.count; index++) {
        const struct kl_initial_block *held = &script->initial_blocks.item[index];
        uint32_t lane = held->segment < script->initial_segments.count
                            ? script->initial_segments.item[held->segment].lane
                            : 0;
        reading->slots.item[held->block.slot] =
            (struct slot){held->block.requested_bytes, held->block.stack, lane,
                          held->block.number,          .is_freed = false, .is_older = true};
        reading->program->restores_graphs |= held->block.pool != 0;
    }
    reading->number = (uint32_t)script->initial_blocks.count;
}

static void read_request(struct reading *reading, enum kl_script_op op, uint64_t bytes)
{
    uint64_t stack = kl_spool_get(&reading->cursor);
    struct slot slot = {bytes, op == KL_SCRIPT_RESTORE ? 0 : (uint32_t)stack, reading->lane,
                        .number = op == KL_SCRIPT_FAILED ? 0 : reading->number + 1};
    bool is_at_end = reading->number >= reading->last_number;
    reading->program->restores_graphs |= op == KL_SCRIPT_RESTORE;
    if (op == KL_SCRIPT_FAILED && !(is_at_end && reading->program->ends_at_failure))
        return;
    if (!reading->is_in_stretch && reading->number + 1 >= reading->first_number)
        begin_stretch(reading);
    if (reading->is_in_stretch && (!is_at_end || op == KL_SCRIPT_FAILED))
        slot.place = add_tensor(reading, &slot, false);
    reading->is_done = is_at_end;
    reading->number++;
    *KL_PUSH(&reading->slots) = slot;
}

static void read_free(struct reading *reading, enum kl_script_op op, uint64_t index)
{
    struct slot *slot = index < reading->slots.count ? &reading->slots.item[index] : NULL;
    if (!slot)
        return;
    slot->is_freed = op == KL_SCRIPT_FREE;
    if (!slot->place)
        return;
    struct kl_program_tensor *tensor = &reading->program->tensors.item[slot->place - 1];
    reading->time += 1 << KL_TIME_SHIFT;
    tensor->freed = tensor->freed < reading->time ? tensor->freed : reading->time;
    tensor->reusable = slot->is_freed ? reading->time : KL_NEVER;
}

static void close_slot_gaps(struct reading *reading)
{
    size_t kept = 0;
    for (size_t index = 0; index < reading->slots.count; index++) {
        reading->slots.item[kept] = reading->slots.item[index];
        kept += !reading->slots.item[index].is_freed;
    }
    reading->slots.count = kept;
}

/* Before the stretch, only the latest of each kind matters. */
static void read_control(struct reading *reading, uint64_t head, size_t count)
{
    struct kl_program_control control = {reading->time += 1 << KL_TIME_SHIFT, count, {head}};
    for (size_t index = 1; index < count; index++)
        control.number[index] = kl_spool_get(&reading->cursor);
    if (head == (KL_SCRIPT_INITIAL_STATE << KL_SCRIPT_OP_BITS | KL_SCRIPT_RARE)) {
        read_initial_state(reading);
        return;
    }
    struct numbered_place *earlier =
        reading->is_in_stretch ? NULL : kl_table_get(&reading->control_places, head);
    if (earlier && earlier->place) {
        reading->program->controls.item[earlier->place - 1] = control;
        return;
    }
    *KL_PUSH(&reading->program->controls) = control;
    if (earlier)
        earlier->place = reading->program->controls.count;
}

static void read_operation(struct reading *reading, uint64_t head)
{
    enum kl_script_op op = head & ((1U << KL_SCRIPT_OP_BITS) - 1);
    uint64_t value = head >> KL_SCRIPT_OP_BITS;
    if (op == KL_SCRIPT_ALLOC || op == KL_SCRIPT_FAILED || op == KL_SCRIPT_RESTORE)
        read_request(reading, op, value);
    else if (op == KL_SCRIPT_FREE || op == KL_SCRIPT_DEFER)
        read_free(reading, op, value);
    else if (op == KL_SCRIPT_ROUND)
        close_slot_gaps(reading);
    else if (op == KL_SCRIPT_SEGMENT || op == KL_SCRIPT_MAPPING || op == KL_SCRIPT_CHECK)
        kl_spool_get(&reading->cursor);
    else if (op == KL_SCRIPT_POOL)
        read_control(reading, head, KL_POOL_FIELDS - KL_POOL_USERS + 1);
    else if (op != KL_SCRIPT_LANE)
        read_control(reading, head, op == KL_SCRIPT_RARE ? 2 : 1);
    if (op == KL_SCRIPT_LANE || op == KL_SCRIPT_EMPTY)
        reading->lane = op == KL_SCRIPT_LANE ? (uint32_t)value : 0;
}

static void read_roles(struct reading *reading)
{
    reading->cursor = (struct kl_spool_cursor){.spool = &reading->script->roles};
    for (uint64_t entry = 0; (entry = kl_spool_get(&reading->cursor));) {
        const struct numbered_place *found =
            kl_table_find(&reading->tensor_places, entry >> 2 * KL_SCRIPT_ROLE_BITS);
        if (!found)
            continue;
        struct kl_program_tensor *tensor = &reading->program->tensors.item[found->place];
        tensor->role = entry & ROLE_MASK;
        tensor->label = entry >> KL_SCRIPT_ROLE_BITS & ROLE_MASK;
    }
}

static void give_failed_role(struct kl_program_tensor *failed)
{
    if (failed->origin.purpose == KL_FOR_PARAMETERS)
        failed->role = KL_PARAMETERS;
    if (failed->origin.purpose == KL_FOR_OPTIMIZER_STATE)
        failed->role = KL_OPTIMIZER_STATE;
}

void kl_program_read(struct kl_program *program, const struct kl_whatif *whatif,
                     bool ends_at_failure)
{
    const struct kl_replay_script *script = &whatif->memory->script;
    struct reading *reading = kl_new(1, sizeof *reading);
    uint32_t last = number_at_peak(whatif->memory) + TENSORS_AFTER_PEAK;
    last = last > MOST_TENSORS ? last : MOST_TENSORS;
    last = ends_at_failure ? script->tensors_before_failure : last;
    *program = (struct kl_program){whatif, .ends_at_failure = ends_at_failure,
                                   .is_stretch = last > MOST_TENSORS ||
                                                 (!ends_at_failure && last < script->tensors)};
    reading->program = program;
    reading->script = script;
    reading->first_number = last > MOST_TENSORS ? last - MOST_TENSORS : 0;
    reading->last_number = last;
    reading->tensor_places = reading->control_places = KL_TABLE_OF(struct numbered_place);
    reading->cursor.spool = &script->spool;
    for (uint64_t head = 0; !reading->is_done && (head = kl_spool_get(&reading->cursor));)
        read_operation(reading, head);
    read_roles(reading);
    program->ends_at_failure &= reading->is_done && program->tensors.count;
    if (program->ends_at_failure)
        give_failed_role(&program->tensors.item[program->tensors.count - 1]);
    kl_table_free(&reading->tensor_places);
    kl_table_free(&reading->control_places);
    free(reading->slots.item);
    free(reading);
}

void kl_program_free(struct kl_program *program)
{
    free(program->tensors.item);
    free(program->controls.item);
}

size_t kl_pass_end(const kl_program_tensors *tensors, size_t first)
{
    const struct kl_program_tensor *tensor = &tensors->item[first];
    size_t end = first + 1;
    while (end < tensors->count && tensors->item[end].is_initial == tensor->is_initial &&
           (tensor->is_initial || kl_is_in_backward(tensors->item[end].origin.part) ==
                                      kl_is_in_backward(tensor->origin.part)))
        end++;
    return end;
}
