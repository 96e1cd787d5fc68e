#include "libkernalin/format/incidents.h"

#include <string.h>

#include "libkernalin/format/lifetime.h"

#define LEAST_STALL_TICKS (1ULL << 27) /* 30 to 130 ms, by the clock's rate */

static enum kl_incident_group group_of(unsigned op)
{
    if (op <= KL_INCIDENT_DRIVER_OOM)
        return KL_OOMS;
    return op <= KL_INCIDENT_GPU_FAULT ? KL_ERRORS : KL_STALLS;
}

static struct kl_record incident_of(const struct kl_incidents *incidents, enum kl_incident_op op,
                                    const struct kl_record *record)
{
    return (struct kl_record){
        .kind = KL_INCIDENT,
        .op = op,
        .field_count = KL_INCIDENT_FIELDS,
        .result = record->result,
        .device = record->device,
        .ticks = record->ticks,
        .stack = record->stack,
        .field[KL_INCIDENT_COUNT] = 1,
        .field[KL_INCIDENT_STEP] = incidents->steps,
        .field[KL_INCIDENT_DETAIL] = (uint64_t)record->kind << 8 | record->op,
    };
}

static bool are_alike(const struct kl_record *one, const struct kl_record *other)
{
    if (one->op != other->op || one->device != other->device || one->result != other->result)
        return false;
    if (one->op == KL_INCIDENT_GPU_FAULT)
        return one->field[KL_INCIDENT_BYTES] == other->field[KL_INCIDENT_BYTES];
    return one->stack == other->stack || kl_error_is_sticky(one->result);
}

static struct kl_record *find_alike(struct kl_incidents *incidents,
                                    const struct kl_record *incident)
{
    enum kl_incident_group group = group_of(incident->op);
    for (unsigned index = 0; index < incidents->count[group]; index++) {
        if (are_alike(&incidents->item[group][index], incident))
            return &incidents->item[group][index];
    }
    return NULL;
}

static struct kl_record *append(struct kl_incidents *incidents, const struct kl_record *incident)
{
    enum kl_incident_group group = group_of(incident->op);
    if (incidents->count[group] == KL_INCIDENTS_IN_GROUP)
        return NULL;
    struct kl_record *kept = &incidents->item[group][incidents->count[group]++];
    *kept = *incident;
    return kept;
}

struct kl_record kl_incidents_last_call(const struct kl_incidents *incidents)
{
    struct kl_record call = {
        .device = KL_NO_DEVICE, .ticks = incidents->active_ticks, .stack = incidents->last_stack};
    return incident_of(incidents, KL_INCIDENT_LAST_CALL, &call);
}

void kl_incidents_restore(struct kl_incidents *incidents, const struct kl_record *incident)
{
    if (incident->op <= KL_INCIDENT_LONG_CALL)
        append(incidents, incident);
    if (incident->op != KL_INCIDENT_LAST_CALL)
        return;
    incidents->steps = incident->field[KL_INCIDENT_STEP];
    incidents->active_ticks = incident->ticks;
    incidents->last_stack = incident->stack;
}

/* An OOM that finds no room is counted with the last of its GPU, so that the total is right. */
static struct kl_record *add_oom(struct kl_incidents *incidents, enum kl_incident_op op,
                                 const struct kl_record *record)
{
    struct kl_record incident = incident_of(incidents, op, record);
    incident.field[KL_INCIDENT_BYTES] = record->field[KL_BYTES];
    struct kl_record *alike = find_alike(incidents, &incident);
    struct kl_record *added = alike ? NULL : append(incidents, &incident);
    for (unsigned index = KL_INCIDENTS_IN_GROUP; !alike && !added && index--;) {
        if (incidents->item[KL_OOMS][index].device == record->device)
            alike = &incidents->item[KL_OOMS][index];
    }
    if (alike)
        alike->field[KL_INCIDENT_COUNT]++;
    return added;
}

/* The driver's refusal is no OOM once a retry has succeeded, or PyTorch has raised its own. */
static void drop_driver_ooms(struct kl_incidents *incidents, unsigned device, uint64_t most_bytes)
{
    struct kl_record *ooms = incidents->item[KL_OOMS];
    unsigned kept = 0;
    for (unsigned index = 0; index < incidents->count[KL_OOMS]; index++) {
        if (ooms[index].op != KL_INCIDENT_DRIVER_OOM || ooms[index].device != device ||
            ooms[index].field[KL_INCIDENT_BYTES] > most_bytes)
            ooms[kept++] = ooms[index];
    }
    incidents->count[KL_OOMS] = kept;
}

static bool is_fatal(const struct kl_record *error)
{
    return error->op == KL_INCIDENT_GPU_FAULT || kl_error_is_sticky(error->result) ||
           kl_error_is_of_hardware(error->result);
}

/* Libraries probe with calls that fail, so such errors get only half of the room. */
static void add_error(struct kl_incidents *incidents, const struct kl_record *incident)
{
    struct kl_record *alike = find_alike(incidents, incident);
    if (alike)
        alike->field[KL_INCIDENT_COUNT]++;
    else if (is_fatal(incident) || incidents->count[KL_ERRORS] < KL_INCIDENTS_IN_GROUP / 2)
        append(incidents, incident);
}

static void add_gpu_fault(struct kl_incidents *incidents, const struct kl_record *record)
{
    struct kl_record incident = incident_of(incidents, KL_INCIDENT_GPU_FAULT, record);
    incident.field[KL_INCIDENT_BYTES] = record->field[KL_VALUE];
    incident.field[KL_INCIDENT_DETAIL] = record->op;
    add_error(incidents, &incident);
}

static void add_stall(struct kl_incidents *incidents, struct kl_record *stall)
{
    struct kl_record *stalls = incidents->item[KL_STALLS];
    struct kl_record *rival = find_alike(incidents, stall);
    if (rival)
        stall->field[KL_INCIDENT_COUNT] = ++rival->field[KL_INCIDENT_COUNT];
    else if (append(incidents, stall))
        return;
    if (!rival) {
        rival = stalls;
        for (unsigned index = 1; index < KL_INCIDENTS_IN_GROUP; index++)
            rival = stalls[index].duration < rival->duration ? &stalls[index] : rival;
    }
    if (stall->duration > rival->duration)
        *rival = *stall;
}

static void note_stalls(struct kl_incidents *incidents, const struct kl_record *record)
{
    uint64_t begin_ticks = record->ticks - record->duration;
    if (incidents->active_ticks && begin_ticks >= incidents->active_ticks + LEAST_STALL_TICKS) {
        struct kl_record pause = incident_of(incidents, KL_INCIDENT_PAUSE, record);
        pause.result = 0;
        pause.ticks = begin_ticks;
        pause.duration = begin_ticks - incidents->active_ticks;
        pause.field[KL_INCIDENT_DETAIL] = incidents->last_stack;
        add_stall(incidents, &pause);
    }
    if (record->duration >= LEAST_STALL_TICKS) {
        struct kl_record call = incident_of(incidents, KL_INCIDENT_LONG_CALL, record);
        call.result = 0;
        call.duration = record->duration;
        add_stall(incidents, &call);
    }
    incidents->active_ticks = record->ticks;
    incidents->last_stack = record->stack ? record->stack : incidents->last_stack;
}

static struct kl_record *apply_driver_call(struct kl_incidents *incidents,
                                           const struct kl_record *record)
{
    bool takes_gpu_memory =
        record->kind == KL_DRIVER_ALLOC && kl_space_domain(record->op) != KL_DOMAIN_HOST;
    if (record->result != KL_ERROR_DEINITIALIZED)
        note_stalls(incidents, record);
    if (takes_gpu_memory && record->result == KL_ERROR_OUT_OF_MEMORY)
        return add_oom(incidents, KL_INCIDENT_DRIVER_OOM, record);
    if (takes_gpu_memory && record->result == 0)
        drop_driver_ooms(incidents, record->device, record->field[KL_BYTES]);
    if (record->result != 0 && record->result != KL_ERROR_DEINITIALIZED) {
        struct kl_record error = incident_of(incidents, KL_INCIDENT_ERROR, record);
        add_error(incidents, &error);
    }
    return NULL;
}

struct kl_record *kl_incidents_apply(struct kl_incidents *incidents, const struct kl_record *record)
{
    if (record->kind <= KL_DRIVER_FREE)
        return record->flags & KL_UNFINISHED ? NULL : apply_driver_call(incidents, record);
    if (record->kind == KL_ALLOCATOR &&
        (record->op == KL_ALLOCATOR_OOM || record->op == KL_REPORTED_OOM)) {
        drop_driver_ooms(incidents, record->device, UINT64_MAX);
        return add_oom(incidents, KL_INCIDENT_OOM, record);
    }
    if (record->kind == KL_MARK && record->flags & KL_OPENS_STEP)
        incidents->steps = record->field_count > KL_MARK_STEP && record->field[KL_MARK_STEP]
                               ? record->field[KL_MARK_STEP]
                               : incidents->steps + 1;
    /* While calls are skipped for the budget, their absence is no pause. */
    if (record->kind == KL_COST &&
        (record->op >= KL_SHED_WORK || record->field[KL_COST_SHED_LAUNCHES]))
        incidents->active_ticks = 0;
    if (record->kind == KL_GPU_FAULT)
        add_gpu_fault(incidents, record);
    return NULL;
}
