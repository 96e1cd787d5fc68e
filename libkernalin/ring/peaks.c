#include "libkernalin/ring/peaks.h"

#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"

enum {
    MAX_OWNERS = 1 << 15, /* later stacks count in the totals, but are not named */
    BUCKETS = 1 << 13,
    LEAST_OWNER_PART = 2048, /* of the peak */
    MEASURES = 2,
};

struct holding {
    uint64_t bytes;
    uint64_t count;
};

/* Copying every owner at each new peak would make a rising curve quadratic. So an owner saves what
 * it held only when it first changes after a peak. */
struct owner {
    uint32_t key;
    uint32_t next;
    uint64_t saved_for; /* the number of that peak */
    struct holding saved;
    struct holding now;
};

struct measure {
    uint64_t bytes;
    uint64_t peak_bytes;
    uint64_t peak_number;
    uint64_t peak_ticks;
    uint64_t peak_step;
    uint32_t peak_stack;
};

static struct {
    struct {
        struct measure measure[MEASURES];
        uint64_t reserved_bytes;
        uint64_t peak_reserved_bytes;
    } device[KL_MAX_DEVICES];
    uint32_t owner_count;
    uint32_t bucket[BUCKETS];
    struct owner owner[MAX_OWNERS]; /* owner 0 ends every chain */
} * peaks;

bool kl_peaks_open(void)
{
    peaks = kl_pages(sizeof *peaks);
    return peaks != NULL;
}

static struct measure *measure_of(enum kl_incident_op peak, unsigned device)
{
    return &peaks->device[device % KL_MAX_DEVICES].measure[peak - KL_INCIDENT_TENSOR_PEAK];
}

/* A stack's id has 20 bits. */
static uint32_t key_of(enum kl_incident_op peak, unsigned device, uint32_t stack)
{
    return stack << 8 | (device % KL_MAX_DEVICES) << 1 | (peak - KL_INCIDENT_TENSOR_PEAK);
}

static struct owner *owner_of(uint32_t key)
{
    uint32_t *link = &peaks->bucket[kl_hash_mix(0, key) % BUCKETS];
    while (*link && peaks->owner[*link].key != key)
        link = &peaks->owner[*link].next;
    if (!*link && peaks->owner_count + 1 < MAX_OWNERS) {
        *link = ++peaks->owner_count;
        peaks->owner[*link].key = key;
    }
    return *link ? &peaks->owner[*link] : NULL;
}

static void change(enum kl_incident_op peak, const struct kl_record *alloc, struct holding more)
{
    struct measure *measure = measure_of(peak, alloc->device);
    struct owner *owner = owner_of(key_of(peak, alloc->device, alloc->stack));
    measure->bytes += more.bytes;
    if (!owner)
        return;
    if (owner->saved_for != measure->peak_number)
        owner->saved = owner->now;
    owner->saved_for = measure->peak_number;
    owner->now.bytes += more.bytes;
    owner->now.count += more.count;
}

void kl_peaks_add(enum kl_incident_op peak, const struct kl_record *alloc, uint64_t bytes,
                  uint64_t step)
{
    struct measure *measure = measure_of(peak, alloc->device);
    change(peak, alloc, (struct holding){bytes, 1});
    if (measure->bytes <= measure->peak_bytes)
        return;
    measure->peak_bytes = measure->bytes;
    measure->peak_number++;
    measure->peak_ticks = alloc->ticks;
    measure->peak_step = step;
    measure->peak_stack = alloc->stack;
}

void kl_peaks_remove(enum kl_incident_op peak, const struct kl_record *alloc, uint64_t bytes)
{
    change(peak, alloc, (struct holding){-bytes, UINT64_MAX});
}

void kl_peaks_reserve(unsigned device, uint64_t more_bytes)
{
    __typeof__(*peaks->device) *gpu = &peaks->device[device % KL_MAX_DEVICES];
    gpu->reserved_bytes += more_bytes;
    if (gpu->reserved_bytes > gpu->peak_reserved_bytes)
        gpu->peak_reserved_bytes = gpu->reserved_bytes;
}

void kl_peaks_describe_oom(struct kl_record *incident)
{
    bool is_pytorchs = incident->op == KL_INCIDENT_OOM;
    incident->field[KL_INCIDENT_LIVE_BYTES] =
        measure_of(is_pytorchs ? KL_INCIDENT_TENSOR_PEAK : KL_INCIDENT_DRIVER_PEAK,
                   incident->device)
            ->bytes;
    incident->field[KL_INCIDENT_RESERVED_BYTES] =
        peaks->device[incident->device % KL_MAX_DEVICES].reserved_bytes;
}

static void restate_peak(enum kl_incident_op peak, unsigned device, kl_restater *restate,
                         void *keyframe)
{
    const struct measure *measure = measure_of(peak, device);
    struct kl_record record = {
        .kind = KL_INCIDENT,
        .op = peak,
        .field_count = KL_INCIDENT_FIELDS,
        .device = (uint8_t)device,
        .ticks = measure->peak_ticks,
        .stack = measure->peak_stack,
        .field[KL_INCIDENT_STEP] = measure->peak_step,
        .field[KL_INCIDENT_BYTES] = measure->peak_bytes,
        .field[KL_INCIDENT_RESERVED_BYTES] = peaks->device[device].peak_reserved_bytes,
    };
    restate(keyframe, &record, 0);
    record.op = KL_INCIDENT_PEAK_OWNER;
    for (uint32_t index = 1; index <= peaks->owner_count; index++) {
        const struct owner *owner = &peaks->owner[index];
        struct holding held = owner->saved_for == measure->peak_number ? owner->saved : owner->now;
        record.stack = owner->key >> 8;
        record.field[KL_INCIDENT_BYTES] = held.bytes;
        record.field[KL_INCIDENT_COUNT] = held.count;
        if (owner->key == key_of(peak, device, record.stack) &&
            held.bytes > measure->peak_bytes / LEAST_OWNER_PART)
            restate(keyframe, &record, 0);
    }
}

void kl_peaks_restate(kl_restater *restate, void *keyframe)
{
    for (unsigned device = 0; device < KL_MAX_DEVICES; device++) {
        for (unsigned peak = KL_INCIDENT_TENSOR_PEAK; peak <= KL_INCIDENT_DRIVER_PEAK; peak++) {
            if (measure_of(peak, device)->peak_bytes)
                restate_peak(peak, device, restate, keyframe);
        }
    }
}
