/* Copies and memsets. */
#include "injector/cuda/hook.h"
#include "libkernalin/stacks/site.h"

static void before_any(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_unless_shed();
    record->flags = call->hook->stream_argument >= 0 ? KL_ASYNC : 0;
}

static void before_copy(const struct kl_call *call, struct kl_record *record)
{
    before_any(call, record);
    record->field[KL_ADDRESS] = call->word[0];
    record->field[KL_BYTES] = kl_argument(call, call->hook->size_argument);
    record->field[KL_COPY_SOURCE] = kl_argument(call, call->hook->source_argument);
}

static void describe_places(struct kl_record *record, const struct kl_cu_copy_place *source,
                            const struct kl_cu_copy_place *target)
{
    static const uint8_t directions[2][2] = {{KL_COPY_ON_DEVICE, KL_COPY_TO_HOST},
                                             {KL_COPY_TO_DEVICE, KL_COPY_ON_HOST}};
    bool from_host = source->memory_type == KL_CU_MEMORY_HOST;
    bool to_host = target->memory_type == KL_CU_MEMORY_HOST;
    record->field[KL_COPY_SOURCE] = from_host ? source->host : source->device;
    record->field[KL_ADDRESS] = to_host ? target->host : target->device;
    if (record->op != KL_COPY_PEER && source->memory_type != KL_CU_MEMORY_UNIFIED &&
        target->memory_type != KL_CU_MEMORY_UNIFIED)
        record->op = directions[from_host][to_host];
}

static void before_copy_2d(const struct kl_call *call, struct kl_record *record)
{
    const struct kl_cu_copy_2d *copy = kl_pointer(call, 0);
    before_any(call, record);
    if (!copy)
        return;
    describe_places(record, &copy->source.place, &copy->target.place);
    record->field[KL_BYTES] = copy->width_bytes * copy->height;
}

static void before_copy_3d(const struct kl_call *call, struct kl_record *record)
{
    const struct kl_cu_copy_3d *copy = kl_pointer(call, 0);
    before_any(call, record);
    if (!copy)
        return;
    describe_places(record, &copy->source.place, &copy->target.place);
    record->field[KL_BYTES] = copy->width_bytes * copy->height * copy->depth;
}

/* The sizes are followed by their count. A 3D batch counts in elements, so its size stays 0. */
static void after_copy_batch(const struct kl_call *call, struct kl_record *record)
{
    const size_t *sizes = kl_pointer(call, call->hook->size_argument);
    if (!sizes || record->result != 0)
        return;
    for (size_t index = 0; index < call->word[call->hook->size_argument + 1]; index++)
        record->field[KL_BYTES] += sizes[index];
}

static void before_memset(const struct kl_call *call, struct kl_record *record)
{
    before_any(call, record);
    record->field[KL_ADDRESS] = call->word[0];
    record->field[KL_BYTES] = call->word[call->hook->size_argument] * record->op;
}

static void before_memset_2d(const struct kl_call *call, struct kl_record *record)
{
    before_memset(call, record);
    record->field[KL_BYTES] *= call->word[call->hook->size_argument + 1];
}

#define COPY .kind = KL_COPY, .field_count = KL_COPY_FIELDS
#define MEMSET .kind = KL_MEMSET, .field_count = KL_RANGE_FIELDS

const struct kl_wrapper kl_wrap_copy = {COPY, .before = before_copy};
const struct kl_wrapper kl_wrap_copy_2d = {COPY, .before = before_copy_2d};
const struct kl_wrapper kl_wrap_copy_3d = {COPY, .before = before_copy_3d};
const struct kl_wrapper kl_wrap_copy_batch = {COPY, .before = before_any,
                                              .after = after_copy_batch};
const struct kl_wrapper kl_wrap_memset = {MEMSET, .before = before_memset};
const struct kl_wrapper kl_wrap_memset_2d = {MEMSET, .before = before_memset_2d};
