/* A tensor's own methods could run the job's __torch_function__, so its structs are read instead.
 */
#include "injector/torch/windows/labels.h"

#include "injector/torch/windows/python_objects.h"
#include "libkernalin/clock.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/symbols.h"

#define LIBRARY "libc10.so"

enum {
    VTABLE_PREFIX_BYTES = 16,
    /* Each of the two offsets below is one of these, by the release. */
    NEARER_OFFSET = 16,
    FARTHER_OFFSET = 24,
    DATA_TO_DEVICE = 24, /* in a c10::DataPtr: the device's type, and then its index */
    DEVICE_TYPE_CUDA = 1,
    MAX_SEARCHES = 64,
    MAX_NESTING = 3, /* as of a quantized tensor inside a DTensor */
};

/* Before PyTorch 2.10, each of these has a copy of StorageImpl's vtable. */
static const char *const libraries[] = {LIBRARY, "libtorch_cpu.so", "libtorch_cuda.so",
                                        "libtorch_python.so"};

struct vtables {
    const char *copy[sizeof libraries / sizeof *libraries];
};

static struct {
    struct vtables tensor;
    struct vtables storage;
    bool (*requires_grad)(const void *tensor);
    int to_tensor; /* from the Python object to its TensorImpl */
    int to_member; /* from a TensorImpl or a StorageImpl to its first member */
    unsigned searches;
} layout;

struct labelling {
    enum kl_label_op label;
    uint32_t module;
    unsigned nesting;
};

static struct vtables find_vtables(const char *symbol)
{
    struct vtables vtables;
    for (size_t index = 0; index < sizeof libraries / sizeof *libraries; index++)
        vtables.copy[index] = kl_symbol_in_loaded(libraries[index], symbol);
    return vtables;
}

static const char *pointer_if(const char *base, int offset, const struct vtables *vtables)
{
    const char *object = kl_pointer_at(base, offset);
    for (size_t index = 0; object && index < sizeof libraries / sizeof *libraries; index++) {
        if (vtables->copy[index] &&
            kl_pointer_at(object, 0) == vtables->copy[index] + VTABLE_PREFIX_BYTES)
            return object;
    }
    return NULL;
}

/* Where `base` has a pointer to an object of that class, or 0. */
static int offset_of_pointer(const char *base, const struct vtables *vtables)
{
    for (int offset = NEARER_OFFSET; offset <= FARTHER_OFFSET; offset += (int)sizeof(void *)) {
        if (kl_is_readable(kl_pointer_at(base, offset)) && pointer_if(base, offset, vtables))
            return offset;
    }
    return 0;
}

static bool find_layout(const char *object)
{
    if (layout.to_member || layout.searches == MAX_SEARCHES)
        return layout.to_member;
    KL_DEFER_CANCELLATION();
    if (!layout.searches++) {
        layout.tensor = find_vtables("_ZTVN3c1010TensorImplE");
        layout.storage = find_vtables("_ZTVN3c1011StorageImplE");
        layout.requires_grad =
            kl_symbol_in_loaded(LIBRARY, "_ZNK3c1010TensorImpl13requires_gradEv");
    }
    if (layout.requires_grad)
        layout.to_tensor = offset_of_pointer(object, &layout.tensor);
    if (layout.to_tensor)
        layout.to_member =
            offset_of_pointer(kl_pointer_at(object, layout.to_tensor), &layout.storage);
    return layout.to_member;
}

/* A label is only detail, so it leaves half of the staging blocks to the job's events. */
static void stage_label(uint64_t address, uint8_t device, const struct labelling *labelling)
{
    int saved_errno = 0;
    if (device >= KL_MAX_DEVICES || !kl_enter(&saved_errno))
        return;
    struct kl_record record = {
        .kind = KL_LABEL,
        .op = labelling->label,
        .field_count = KL_LABEL_FIELDS,
        .device = device,
        .ticks = kl_ticks(),
        .field = {[KL_ADDRESS] = address, [KL_LABEL_MODULE] = labelling->module},
    };
    if (kl_staging_free_blocks() > kl_file.block_count / 2)
        kl_stage(KL_LOSS_CALLS, &record);
    kl_leave(saved_errno);
}

static void label(void *object, struct labelling labelling);

static int label_referent(void *referent, void *context)
{
    const struct labelling *labelling = context;
    label(referent, *labelling);
    for (struct kl_dict_cursor item = {0}; kl_dict_next(referent, &item);)
        label(item.value, *labelling);
    return 0;
}

/* A subclass such as DTensor has no data of its own, and keeps plain tensors as attributes. */
static void label(void *object, struct labelling labelling)
{
    if (!kl_is_instance(object, KL_CLASS_TENSOR) || !find_layout(object))
        return;
    const char *tensor = pointer_if(object, layout.to_tensor, &layout.tensor);
    const char *storage = tensor ? pointer_if(tensor, layout.to_member, &layout.storage) : 0;
    if (!storage)
        return;
    const char *data = storage + layout.to_member;
    if (data[DATA_TO_DEVICE] != DEVICE_TYPE_CUDA)
        return;
    if (labelling.label == KL_LABEL_PARAMETER && !labelling.nesting &&
        !layout.requires_grad(tensor))
        labelling.label = KL_LABEL_FROZEN_PARAMETER;
    if (kl_word_at(data, 0))
        stage_label(kl_word_at(data, 0), (uint8_t)data[DATA_TO_DEVICE + 1], &labelling);
    else if (labelling.nesting++ < MAX_NESTING)
        kl_visit_referents(object, label_referent, &labelling);
}

void kl_label_tensor(void *object, enum kl_label_op op, uint32_t module)
{
    label(object, (struct labelling){op, module, 0});
}
