#include "libkernalin/ring/keyframe_state.h"

#include "libkernalin/clock.h"
#include "libkernalin/format/counters.h"
#include "libkernalin/format/cpu_activity.h"
#include "libkernalin/format/incidents.h"
#include "libkernalin/format/lifetime.h"
#include "libkernalin/format/tensors.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/chunks.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/last_work.h"
#include "libkernalin/ring/live_records.h"
#include "libkernalin/ring/run_points.h"

enum {
    DEFAULT_PAGE_BYTES = 2 << 20,
};

/* A keyframe is written in this order, so that a block follows its segment, and a segment its
 * driver allocation. */
enum family {
    FAMILY_UNUSED,
    FAMILY_SETTING,
    FAMILY_POOL,
    FAMILY_DRIVER, /* one for each domain */
    FAMILY_SEGMENT = FAMILY_DRIVER + KL_DOMAINS,
    FAMILY_BLOCK,
    FAMILY_LABEL,
    FAMILY_COUNTER,
    FAMILIES,
};

struct table {
    struct kl_keyframe_state_totals totals;
    struct kl_incidents incidents;
    bool overflowed; /* for good, since the peaks are then wrong too */
    uint32_t sequence[KL_MAX_DEVICES];
    uint64_t reported_reserved[KL_MAX_DEVICES];
};

/* These mark a block that awaits other streams, and one that has a label. They never reach the
 * file. */
static const uint8_t pending_flag = 0x80;
static const uint8_t labelled_flag = 0x40;

static struct table *live;

_Static_assert((int)KL_DRIVER_FIELDS <= (int)KL_ALLOCATOR_FIELDS, "entries hold any kind");
_Static_assert((int)KL_POOL_FIELDS <= (int)KL_ALLOCATOR_FIELDS, "entries hold any kind");
_Static_assert((int)KL_COUNTER_FIELDS <= (int)KL_ALLOCATOR_FIELDS, "entries hold any kind");

bool kl_keyframe_state_open(void)
{
    struct kl_anchor now = kl_clock_anchor();
    kl_run_points_open(kl_clock_start.ticks, kl_ns_per_tick(&kl_clock_start, &now),
                       kl_file.ring_bytes);
    live = kl_pages(sizeof *live);
    return live && kl_live_records_open() && kl_peaks_open() && kl_last_work_open();
}

const struct kl_keyframe_state_totals *kl_keyframe_state_totals(void)
{
    return &live->totals;
}

static struct kl_record *record_of(struct kl_live_record *entry)
{
    return (struct kl_record *)entry->record;
}

/* Addresses and handles fit in 54 bits. */
static uint64_t make_key(enum family family, unsigned device, uint64_t address)
{
    return (uint64_t)family << 60 | (uint64_t)(device % KL_MAX_DEVICES) << 54 |
           (address & ((1ULL << 54) - 1));
}

static enum family family_of(uint64_t key)
{
    return (enum family)(key >> 60);
}

static struct kl_record *find(uint64_t key)
{
    struct kl_live_record *entry = kl_live_records_find(key);
    return entry ? record_of(entry) : NULL;
}

static uint64_t tensor_bytes_of(const struct kl_record *block)
{
    return block->field[block->op == KL_TENSOR_ALLOC ? KL_BYTES : KL_BLOCK_BYTES];
}

static void add_to_peak(enum kl_incident_op peak, const struct kl_record *alloc, uint64_t bytes,
                        uint64_t sign)
{
    if (sign == 1)
        kl_peaks_add(peak, alloc, bytes, live->incidents.steps);
    else
        kl_peaks_remove(peak, alloc, bytes);
}

static void add_reserved(unsigned device, uint64_t more_bytes)
{
    live->totals.reserved_bytes += more_bytes;
    kl_peaks_reserve(device, more_bytes);
}

static void add_to_totals(enum family family, const struct kl_record *record, uint64_t sign)
{
    if (family == FAMILY_BLOCK) {
        live->totals.tensor_bytes += sign * tensor_bytes_of(record);
        if (!(record->flags & pending_flag))
            add_to_peak(KL_INCIDENT_TENSOR_PEAK, record, tensor_bytes_of(record), sign);
    } else if (family == FAMILY_SEGMENT) {
        add_reserved(record->device, sign * record->field[KL_BYTES]);
    } else if (record->kind == KL_DRIVER_ALLOC &&
               (record->op <= KL_SPACE_STREAM_ORDERED || record->op == KL_SPACE_MAPPING)) {
        live->totals.driver_bytes += sign * record->field[KL_BYTES];
        add_to_peak(KL_INCIDENT_DRIVER_PEAK, record, record->field[KL_BYTES], sign);
    }
}

static void forget(uint64_t key)
{
    struct kl_live_record *entry = kl_live_records_remove(key);
    if (!entry)
        return;
    const struct kl_record *record = record_of(entry);
    add_to_totals(family_of(key), record, (uint64_t)-1);
    if (record->flags & labelled_flag)
        kl_live_records_remove(make_key(FAMILY_LABEL, record->device, record->field[KL_ADDRESS]));
}

static void keep(uint64_t key, const struct kl_record *record, uint32_t thread)
{
    forget(key);
    struct kl_live_record *entry = kl_live_records_add(key);
    if (!entry) {
        live->overflowed = true;
        return;
    }
    size_t bytes = kl_record_bytes(record->field_count);
    entry->thread = thread;
    memcpy(entry->record, record, bytes < sizeof entry->record ? bytes : sizeof entry->record);
    add_to_totals(family_of(key), record_of(entry), 1);
}

/* Mapped ranges merge and split, so they are kept a page at a time. */
static void keep_pages(const struct kl_record *record, uint32_t thread)
{
    struct kl_record page;
    memcpy(&page, record, kl_record_bytes(record->field_count));
    uint64_t page_bytes =
        page.field[KL_PAGE_BYTES] ? page.field[KL_PAGE_BYTES] : DEFAULT_PAGE_BYTES;
    page.field[KL_BYTES] = page_bytes;
    for (uint64_t done = 0; done < record->field[KL_BYTES]; done += page_bytes) {
        page.field[KL_ADDRESS] = record->field[KL_ADDRESS] + done;
        keep(make_key(FAMILY_SEGMENT, page.device, page.field[KL_ADDRESS]), &page, thread);
    }
}

/* Removes the entries that lie back to back over a record's range; with no size, just the first. */
static void forget_range(enum family family, unsigned device, const struct kl_record *record)
{
    uint64_t done = 0;
    do {
        uint64_t key = make_key(family, device, record->field[KL_ADDRESS] + done);
        const struct kl_record *piece = find(key);
        if (!piece || (record->kind == KL_DRIVER_FREE && !kl_free_ends(record, piece->sequence)))
            return;
        done += piece->field[KL_BYTES];
        forget(key);
    } while (done < record->field[KL_BYTES]);
}

static void apply_report(const struct kl_record *record, uint64_t key, uint32_t thread)
{
    uint64_t *reserved = &live->reported_reserved[record->device];
    add_reserved(record->device, record->field[KL_TOTAL_RESERVED] - *reserved);
    *reserved = record->field[KL_TOTAL_RESERVED];
    if (record->op == KL_REPORTED_ALLOC)
        keep(key, record, thread);
    else
        forget(key);
}

static void apply_allocator(const struct kl_record *record, uint32_t thread)
{
    uint64_t block_key = make_key(FAMILY_BLOCK, record->device, record->field[KL_ADDRESS]);
    struct kl_record *block = NULL;
    live->sequence[record->device] = record->sequence;
    switch (record->op) {
    case KL_TENSOR_ALLOC:
        keep(block_key, record, thread);
        break;
    case KL_TENSOR_FREE_REQUESTED:
        block = find(block_key);
        if (!block || block->flags & pending_flag)
            break;
        kl_peaks_remove(KL_INCIDENT_TENSOR_PEAK, block, tensor_bytes_of(block));
        block->flags |= pending_flag;
        break;
    case KL_TENSOR_FREE_COMPLETED:
        forget(block_key);
        break;
    case KL_SEGMENT_ALLOC:
        keep(make_key(FAMILY_SEGMENT, record->device, record->field[KL_ADDRESS]), record, thread);
        break;
    case KL_SEGMENT_MAP:
        keep_pages(record, thread);
        break;
    case KL_SEGMENT_FREE:
    case KL_SEGMENT_UNMAP:
        forget_range(FAMILY_SEGMENT, record->device, record);
        break;
    case KL_REPORTED_ALLOC:
    case KL_REPORTED_FREE:
        apply_report(record, block_key, thread);
        break;
    default:
        break;
    }
}

static void apply_label(const struct kl_record *record, uint32_t thread)
{
    uint64_t key = make_key(FAMILY_LABEL, record->device, record->field[KL_ADDRESS]);
    struct kl_record *block =
        find(make_key(FAMILY_BLOCK, record->device, record->field[KL_ADDRESS]));
    const struct kl_record *held = find(key);
    if (!block || (held && !kl_label_replaces(record, held->op)))
        return;
    block->flags |= labelled_flag;
    keep(key, record, thread);
}

static void end_context(const struct kl_record *end)
{
    uint32_t count = 0;
    struct kl_live_record *entries = kl_live_records_all(&count);
    for (struct kl_live_record *entry = entries; entry < entries + count; entry++) {
        const struct kl_record *held = record_of(entry);
        if (entry->key && held->kind == KL_DRIVER_ALLOC &&
            kl_context_end_frees(end, held->op, held->device, held->field[KL_DRIVER_OWNER]))
            forget(entry->key);
    }
}

static void apply_pool(const struct kl_record *record, uint32_t thread)
{
    uint64_t key = make_key(FAMILY_POOL, record->device, record->field[KL_VALUE]);
    const struct kl_record *held = find(key);
    struct kl_record state = {0};
    memcpy(&state, held ? held : record, kl_record_bytes(held ? KL_POOL_FIELDS : KL_VALUE_FIELDS));
    state.op = KL_POOL_STATE;
    state.field_count = KL_POOL_FIELDS;
    kl_pool_apply(state.field, record);
    if (state.field[KL_POOL_USERS])
        keep(key, &state, thread);
    else
        forget(key);
}

/* The key is apart from those of controls and IPC, which are below 1 << 16. */
static void apply_slow_setting(const struct kl_record *record, uint32_t thread)
{
    uint64_t key = make_key(FAMILY_SETTING, 0, record->field[KL_SETTING_NAME] << 16);
    if (record->field[KL_SETTING_VALUE])
        keep(key, record, thread);
    else
        forget(key);
}

void kl_keyframe_state_apply(const struct kl_record *record, uint32_t thread)
{
    kl_run_points_apply(record, thread, live->incidents.steps);
    struct kl_record *oom = kl_incidents_apply(&live->incidents, record);
    if (oom)
        kl_peaks_describe_oom(oom);
    if (!kl_record_ran(record))
        return;
    kl_last_work_apply(record, thread);
    if (record->kind == KL_LAUNCH)
        return;
    enum family driver_family = FAMILY_DRIVER + kl_space_domain(record->op);
    if (record->kind == KL_ALLOCATOR)
        apply_allocator(record, thread);
    else if (record->kind == KL_DRIVER_ALLOC)
        keep(make_key(driver_family, 0, record->field[KL_ADDRESS]), record, thread);
    else if (record->kind == KL_DRIVER_FREE)
        forget_range(driver_family, 0, record);
    else if (record->kind == KL_COUNTER)
        keep(make_key(FAMILY_COUNTER, 0,
                      (uint64_t)record->sequence << 16 | record->field[KL_ARGUMENT_INDEX] << 8 |
                          record->op),
             record, thread);
    else if (record->kind == KL_LABEL)
        apply_label(record, thread);
    else if (record->kind == KL_CONTEXT)
        end_context(record);
    else if (record->kind == KL_SETTING)
        apply_slow_setting(record, thread);
    else if (kl_is_pool_control(record))
        apply_pool(record, thread);
    else if ((record->kind == KL_CONTROL && record->op != KL_EMPTY_CACHE) || record->kind == KL_IPC)
        keep(make_key(FAMILY_SETTING, record->device, (uint64_t)record->kind << 8 | record->op),
             record, thread);
}

struct keyframe {
    struct kl_encoder *encoder;
    unsigned flags;
    uint64_t limit; /* of kl_chunks_written_bytes */
    bool failed;
};

static void restate(void *keyframe, const struct kl_record *record, uint32_t thread)
{
    struct keyframe *frame = keyframe;
    if (frame->failed || frame->flags & KL_KEYFRAME_PARTIAL)
        return;
    kl_encode(frame->encoder, record, thread);
    if (kl_encoder_has_room(frame->encoder))
        return;
    frame->failed = !kl_chunks_write_records(frame->flags);
    frame->flags = kl_chunks_written_bytes() > frame->limit ? KL_KEYFRAME_PARTIAL : 0;
    frame->encoder = kl_chunks_begin(KL_CHUNK_KEYFRAME);
}

static void restate_entry(struct keyframe *frame, struct kl_live_record *entry)
{
    struct kl_record record;
    memcpy(&record, entry->record, sizeof entry->record);
    bool pending = record.flags & pending_flag;
    record.flags &= (uint8_t) ~(pending_flag | labelled_flag);
    record.duration = 0;
    if (record.kind == KL_ALLOCATOR)
        record.sequence = 0;
    restate(frame, &record, entry->thread);
    record.op = KL_TENSOR_FREE_REQUESTED;
    if (pending)
        restate(frame, &record, entry->thread);
}

static void restate_entries(struct keyframe *frame)
{
    uint32_t count = 0;
    kl_live_records_trim();
    struct kl_live_record *entries = kl_live_records_all(&count);
    for (unsigned family = FAMILY_SETTING; family < FAMILIES; family++) {
        for (struct kl_live_record *entry = entries; entry < entries + count; entry++) {
            if (family_of(entry->key) == family)
                restate_entry(frame, entry);
        }
    }
}

static void restate_positions(struct keyframe *frame)
{
    for (unsigned device = 0; device < KL_MAX_DEVICES; device++) {
        struct kl_record position = {
            .kind = KL_ALLOCATOR,
            .op = KL_ALLOCATOR_POSITION,
            .field_count = KL_ALLOCATOR_FIELDS,
            .device = (uint8_t)device,
            .sequence = live->sequence[device],
            .field[KL_TOTAL_RESERVED] = live->reported_reserved[device],
        };
        if (position.sequence)
            restate(frame, &position, 0);
    }
}

/* These come first, so that a keyframe that is cut short has them. */
static void restate_incidents(struct keyframe *frame)
{
    struct kl_record last_call = kl_incidents_last_call(&live->incidents);
    restate(frame, &last_call, 0);
    for (unsigned group = 0; group < KL_INCIDENT_GROUPS; group++) {
        for (unsigned index = 0; index < live->incidents.count[group]; index++)
            restate(frame, &live->incidents.item[group][index], 0);
    }
    kl_peaks_restate(restate, frame);
}

bool kl_keyframe_state_write_keyframe(uint64_t share_bytes)
{
    struct keyframe frame = {
        .encoder = kl_chunks_begin(KL_CHUNK_KEYFRAME),
        .flags = KL_KEYFRAME_FIRST,
        .limit = kl_chunks_written_bytes() + share_bytes,
    };
    restate_incidents(&frame);
    kl_run_points_restate(restate, &frame);
    restate_entries(&frame);
    restate_positions(&frame);
    kl_last_work_restate(restate, &frame);
    frame.flags |= KL_KEYFRAME_LAST | (live->overflowed ? KL_KEYFRAME_PARTIAL : 0);
    return !frame.failed && kl_chunks_write_records(frame.flags);
}
