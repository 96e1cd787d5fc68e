#include "libkernalin/stacks/ranges.h"

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/site.h"

enum {
    /* Programs put step numbers in range names, which must not crowd stacks out of the
     * dictionary. */
    NAME_SLOT_BITS = 11,
    MAX_NAME_BYTES = 128,
    OWNER_HEAD_BYTES = 64,
};

static struct kl_map ids;
static bool has_ids;

void kl_ranges_open(void)
{
    has_ids = kl_map_open(&ids, NAME_SLOT_BITS);
}

/* PyTorch ends a name with a count in these two ways. */
static size_t lasting_length(const char *name)
{
    size_t length = strnlen(name, MAX_NAME_BYTES);
    const char *count = memmem(name, length, ", seq = ", 8);
    count = count ? count : memmem(name, length, ", op_id = ", 10);
    if (count)
        return (size_t)(count - name);
    size_t digits = length;
    while (digits && name[digits - 1] >= '0' && name[digits - 1] <= '9')
        digits--;
    return digits > 1 && digits < length && name[digits - 1] == '#' ? digits - 1 : length;
}

static uint32_t id_of(const char *name)
{
    size_t length = lasting_length(name);
    uint64_t key = kl_hash_bytes(0, name, length);
    uint32_t id = 0;
    if (!has_ids || kl_map_get(&ids, key, &id))
        return id;
    id = 0;
    if (kl_map_is_full(&ids))
        return id;
    kl_dictionary_lock();
    if (!kl_map_is_full(&ids)) {
        id = kl_intern_bytes(name, length);
        kl_map_put(&ids, key, id);
    }
    kl_dictionary_unlock();
    return id;
}

static void record(enum kl_annotation_op op, const char *name, unsigned depth)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING || kl_sheds(KL_SHED_WORK) || !kl_enter(&saved_errno))
        return;
    kl_meter_begin(KL_COST_CALLS);
    struct kl_record annotation = {
        .kind = KL_ANNOTATION,
        .op = op,
        .field_count = KL_ANNOTATION_FIELDS,
        .device = KL_NO_DEVICE,
        .stack = op == KL_ANNOTATION_BEGIN ? kl_site() : 0,
        .field[KL_VALUE] = name ? id_of(name) : 0,
        .field[KL_ANNOTATION_DEPTH] = depth,
    };
    annotation.ticks = kl_ticks();
    kl_stage(KL_LOSS_CALLS, &annotation);
    kl_meter_end();
    kl_leave(saved_errno);
}

/* Too deep a range is left out. NVTX's are still counted, since a pop does not say which range
 * ends. */
void kl_range_begin(const char *name, uintptr_t owner)
{
    unsigned depth = kl_self.range_depth;
    kl_self.range_depth += depth < KL_MAX_RANGE_DEPTH || !owner;
    if (depth >= KL_MAX_RANGE_DEPTH)
        return;
    kl_self.range_owner[depth] = owner;
    record(KL_ANNOTATION_BEGIN, name, depth);
}

void kl_range_end(uintptr_t within_owner)
{
    unsigned depth = kl_self.range_depth;
    if (depth > KL_MAX_RANGE_DEPTH && !within_owner) {
        kl_self.range_depth--;
        return;
    }
    for (depth = depth < KL_MAX_RANGE_DEPTH ? depth : KL_MAX_RANGE_DEPTH; depth--;) {
        if (within_owner - kl_self.range_owner[depth] < OWNER_HEAD_BYTES) {
            kl_self.range_depth = depth;
            record(KL_ANNOTATION_END, NULL, depth);
            return;
        }
    }
}
