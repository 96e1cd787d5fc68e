#include "libkernalin/format/encoder.h"

#include "libkernalin/format/hash.h"

void kl_encoder_start_chain(struct kl_encoder *encoder, bool is_exact)
{
    memset(encoder, 0, offsetof(struct kl_encoder, prediction));
    kl_prediction_reset(&encoder->prediction);
    encoder->times.is_exact = is_exact;
}

void kl_encoder_start_chunk(struct kl_encoder *encoder, uint8_t *buffer,
                            const uint32_t capacity[KL_COLUMNS])
{
    kl_lay_out_columns(encoder->column, KL_COLUMNS, buffer, capacity);
    encoder->record_count = 0;
    encoder->regular_count = 0;
}

void kl_encoder_finish_chunk(struct kl_encoder *encoder)
{
    kl_put_varint(&encoder->column[KL_COLUMN_IRREGULAR_ROWS], encoder->regular_count);
    kl_time_finish(&encoder->times, &encoder->prediction, encoder->column);
}

/* One line often launches several kernels, and a native program's launches may have no stack. */
static inline uint32_t kernel_of(const struct kl_record *record)
{
    bool has_kernel =
        record->kind == KL_LAUNCH || record->kind == KL_TIMING || record->kind == KL_ACTIVITY;
    return has_kernel && record->field_count > KL_LAUNCH_KERNEL &&
                   (record->kind == KL_LAUNCH || record->op == KL_WORK_KERNEL)
               ? (uint32_t)record->field[KL_LAUNCH_KERNEL]
               : 0;
}

/* The slot of the record's site, or else the empty one where it belongs. */
static inline uint16_t *slot_of(struct kl_encoder *encoder, const struct kl_record *record,
                                uint32_t thread)
{
    uint64_t word = kl_first_word(record);
    uint32_t kernel = kernel_of(record);
    uint64_t hash = kl_hash_mix(kl_hash_mix(word, (uint64_t)thread << 32),
                                (uint64_t)kernel << 32 | record->stack);
    for (;; hash++) {
        uint16_t *slot = &encoder->site_slot[hash % KL_SITE_SLOTS];
        if (!*slot)
            return slot;
        const struct kl_site *site = &encoder->prediction.site[*slot - 1];
        if (kl_first_word(&site->latest) == word && site->latest.stack == record->stack &&
            site->thread == thread && kernel_of(&site->latest) == kernel)
            return slot;
    }
}

static __attribute__((noinline)) uint32_t add_site(struct kl_encoder *encoder,
                                                   struct kl_column *row,
                                                   const struct kl_record *record, uint32_t thread)
{
    if (encoder->prediction.site_count == KL_SITES)
        memset(encoder->site_slot, 0, sizeof encoder->site_slot);
    uint16_t *slot = slot_of(encoder, record, thread);
    uint32_t number = kl_add_site(&encoder->prediction, record, thread);
    *slot = (uint16_t)(number + 1);
    kl_put_varint(row, kl_first_word(record));
    kl_put_varint(row, thread);
    kl_put_varint(row, record->stack);
    return number;
}

static inline uint16_t *address_slot_of(struct kl_encoder *encoder, uint64_t address)
{
    return &encoder->address_slot[kl_hash_spread(address) >> (64 - KL_ADDRESS_SLOT_BITS)];
}

static inline unsigned reference_to(struct kl_encoder *encoder, uint64_t address)
{
    const struct kl_prediction *prediction = &encoder->prediction;
    uint32_t index = *address_slot_of(encoder, address);
    if (prediction->tensor[index].address != address)
        return KL_REFERS_TO_NONE;
    if (index == prediction->referred)
        return KL_REFERS_TO_SAME;
    return KL_REFERS_TO_LATEST + (prediction->tensor_count - 1 - index) % KL_TENSORS;
}

/* Brings the site up to the record, and returns whether that took any change. */
static inline bool encode_changes(struct kl_encoder *encoder, struct kl_column *row,
                                  struct kl_site *site, const struct kl_record *record)
{
    uint32_t *sequence = &encoder->prediction.sequence[site->counter];
    uint32_t stride = record->sequence - *sequence;
    uint64_t *field = site->latest.field;
    uint32_t changed = 0;
    *sequence = record->sequence;
    for (unsigned index = record->field_count; index--;)
        changed = changed << 1 | (record->field[index] != field[index]);
    uint32_t mask = changed * KL_CHANGE_FIRST_FIELD | (stride != site->latest.sequence);
    if (!mask)
        return false;
    kl_put_varint(row, mask);
    if (mask & KL_CHANGE_STRIDE)
        kl_put_varint(row, kl_zigzag((uint64_t)(int32_t)stride));
    site->latest.sequence = stride;
    for (; changed; changed &= changed - 1) {
        unsigned index = (unsigned)__builtin_ctz(changed);
        kl_put_varint(row, kl_zigzag(record->field[index] - field[index]));
        field[index] = record->field[index];
    }
    return true;
}

/* These come at random, by the clock, or only in windows. */
static inline bool is_irregular(unsigned kind)
{
    return (1ULL << KL_SAMPLE | 1ULL << KL_TIMING | 1ULL << KL_PM_SAMPLE | 1ULL << KL_COST |
            1ULL << KL_PROGRESS | 1ULL << KL_STACK_SAMPLE | 1ULL << KL_CPU_WORK |
            1ULL << KL_OPERATOR) >>
               kind &
           1;
}

/* The column for the record's row. */
static inline struct kl_column *start_row(struct kl_encoder *encoder,
                                          const struct kl_record *record)
{
    if (!is_irregular(record->kind)) {
        encoder->regular_count++;
        return &encoder->column[KL_COLUMN_ROWS];
    }
    kl_put_varint(&encoder->column[KL_COLUMN_IRREGULAR_ROWS], encoder->regular_count);
    encoder->regular_count = 0;
    return &encoder->column[KL_COLUMN_IRREGULAR_ROWS];
}

void kl_encode(struct kl_encoder *encoder, const struct kl_record *record, uint32_t thread)
{
    struct kl_prediction *prediction = &encoder->prediction;
    struct kl_column *row = start_row(encoder, record);
    struct kl_column token = *row;
    row->at += sizeof(uint16_t);
    uint32_t found = *slot_of(encoder, record, thread);
    uint32_t number = found ? found - 1 : add_site(encoder, row, record, thread);
    uint32_t place = number;
    struct kl_site *site = &prediction->site[number];
    if (site->role >= KL_SITE_ALLOCATES) {
        unsigned reference = reference_to(encoder, record->field[KL_ADDRESS]);
        kl_put_u16(row, (uint16_t)reference);
        place = kl_follow_reference(prediction, site, number, reference);
    } else if (site->role == KL_SITE_TRACED) {
        site->latest.field[KL_WORK_START] = prediction->traced_start;
        prediction->traced_start = record->field[KL_WORK_START];
    }
    bool has_changes = encode_changes(encoder, row, site, record);
    bool has_duration = record->duration >> KL_TICK_SHIFT;
    if (site->role == KL_SITE_ALLOCATES) {
        *address_slot_of(encoder, record->field[KL_ADDRESS]) =
            prediction->tensor_count % KL_TENSORS;
        kl_add_tensor(prediction, site, number);
    }
    kl_put_u16(&token,
               (uint16_t)((found ? number : KL_SITE_IS_NEW) | has_changes * KL_SITE_HAS_CHANGES |
                          has_duration * KL_SITE_HAS_DURATION));

    enum kl_timing_class timing =
        kl_timing_of(site->role, has_duration, is_irregular(record->kind));
    if (kl_time_queue(&encoder->times, record, thread, kl_enter_place(prediction, place, timing),
                      timing))
        kl_time_drain(&encoder->times, prediction, encoder->column);
    encoder->record_count++;
}
