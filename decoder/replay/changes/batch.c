#include "decoder/replay/changes/batch.h"

#include <math.h>

#include "decoder/model/stacks/line_totals.h"

#define MAX_TENSOR_BYTES 0x1p52

enum {
    /* A reduction stages partial results for each thread block, and launches no more of those than
     * fill the GPU. */
    REDUCTION_BYTES_PER_SM = 1 << 20,
    MOST_SEMAPHORE_BYTES = 16 << 10,
    LEAST_WORKSPACE_BYTES = 1 << 20,
    BIAS_PART = 64, /* a bias is at most this part of its weight */
};

/* The parameters of one size, and what one pass makes of that size. */
struct weight_size {
    uint64_t bytes;
    uint32_t parameters;
    uint32_t trainable;
    uint32_t castable; /* of 32 bits, or of an unknown type */
    bool lacks_shapes;
};

struct quota {
    uint64_t key;
    int64_t candidates;
    int64_t weights;
    int64_t debt; /* spreads the weights evenly among the candidates */
};

struct search {
    struct kl_program *program;
    const struct kl_products *products;
    uint64_t batch;
    struct kl_table sizes;
    struct kl_table weight_shapes; /* these two are sets */
    struct kl_table row_counts;    /* the first sizes that activations have */
    bool casts;
    struct kl_batch_evidence evidence;
};

enum likeness {
    UNLIKE_WEIGHTS,
    MAY_BE_WEIGHT,
    IS_WEIGHT,
};

static const struct kl_stack_product *shape_of(const struct search *search,
                                               const struct kl_program_tensor *tensor)
{
    return kl_sizes_of(search->products, tensor->stack, tensor->bytes);
}

static struct weight_size weights_of(const struct search *search, uint64_t bytes)
{
    const struct weight_size *size = kl_table_find(&search->sizes, bytes);
    return size ? *size : (struct weight_size){0};
}

/* Those that are there at the end of the first pass, since a model may be converted or replaced. */
static void list_weights(struct search *search)
{
    const kl_program_tensors *tensors = &search->program->tensors;
    uint64_t time = tensors->item[tensors->count - 1].born;
    for (size_t index = tensors->count; index--;) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        time = tensor->role == KL_ACTIVATIONS && !tensor->is_initial ? tensor->born : time;
    }
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        const struct kl_stack_product *shape = shape_of(search, tensor);
        if (tensor->role != KL_PARAMETERS || tensor->freed <= time)
            continue;
        struct weight_size *size = kl_table_get(&search->sizes, tensor->bytes);
        size->parameters += tensor->born <= time;
        size->trainable += tensor->born <= time && tensor->label != KL_LABEL_FROZEN_PARAMETER + 1;
        size->castable += tensor->born <= time && (!shape || kl_element_bytes(shape->type) == 4);
        size->lacks_shapes |= !shape;
        if (shape)
            kl_table_get(&search->weight_shapes, kl_key_of_sizes(shape));
    }
}

static bool has_weights_shape(const struct search *search, const struct kl_stack_product *shape)
{
    return kl_table_find(&search->weight_shapes, kl_key_of_sizes(shape)) != NULL;
}

static void look_at_passes(struct search *search)
{
    const kl_program_tensors *tensors = &search->program->tensors;
    kl_table_get(&search->row_counts, search->batch);
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        const struct kl_stack_product *shape = shape_of(search, tensor);
        struct weight_size source = weights_of(search, 2 * tensor->bytes);
        bool is_forward = tensor->origin.part == KL_IN_FORWARD_PASS;
        search->casts |= tensor->origin.autocasts && (is_forward || tensor->role == KL_GRADIENTS);
        if (!shape || !shape->rank || !is_forward)
            continue;
        search->casts |= kl_element_bytes(shape->type) == 2 && source.castable &&
                         !source.lacks_shapes && has_weights_shape(search, shape);
        uint64_t rows = 1;
        for (unsigned axis = 0; axis + 1 < shape->rank && !has_weights_shape(search, shape); axis++)
            kl_table_get(&search->row_counts, rows *= shape->size[axis]);
    }
}

static uint32_t cast_weights(const struct search *search, const struct kl_program_tensor *tensor)
{
    const struct kl_stack_product *shape = shape_of(search, tensor);
    bool may_be_cast = search->casts && (!shape || kl_element_bytes(shape->type) == 2);
    return may_be_cast ? weights_of(search, 2 * tensor->bytes).castable : 0;
}

static enum likeness likeness_of(const struct search *search,
                                 const struct kl_program_tensor *tensor)
{
    const struct kl_stack_product *shape = shape_of(search, tensor);
    struct weight_size same = weights_of(search, tensor->bytes);
    if (shape && shape->rank && has_weights_shape(search, shape))
        return kl_table_find(&search->row_counts, shape->size[0]) ||
                       (shape->rank == 2 && kl_table_find(&search->row_counts, shape->size[1]))
                   ? MAY_BE_WEIGHT
                   : IS_WEIGHT;
    if (cast_weights(search, tensor) &&
        (!shape || weights_of(search, 2 * tensor->bytes).lacks_shapes))
        return MAY_BE_WEIGHT;
    return same.parameters && (!shape || same.lacks_shapes) ? MAY_BE_WEIGHT : UNLIKE_WEIGHTS;
}

static bool is_divisible(const struct search *search, const struct kl_program_tensor *tensor)
{
    const struct kl_stack_product *shape = shape_of(search, tensor);
    for (unsigned axis = 0; shape && axis < shape->rank; axis++) {
        if (shape->size[axis] % search->batch == 0)
            return true;
    }
    return !shape && tensor->bytes % search->batch == 0;
}

static bool may_scale(const struct kl_program_tensor *tensor)
{
    return (tensor->role == KL_ACTIVATIONS || tensor->role == KL_TEMPORARIES) &&
           tensor->origin.purpose == KL_FOR_COMPUTING && tensor->origin.part != KL_IN_OPTIMIZER &&
           !tensor->origin.moves_weights;
}

bool kl_is_optional_workspace(const struct kl_program *program,
                              const struct kl_program_tensor *tensor)
{
    const struct kl_names *names = &program->whatif->trace->names;
    if (tensor->role != KL_TEMPORARIES || tensor->freed - tensor->born != 1 << KL_TIME_SHIFT ||
        tensor->bytes < LEAST_WORKSPACE_BYTES)
        return false;
    const struct kl_name *frame = kl_frame(names, tensor->stack);
    return frame && kl_frame_means(kl_string(names, frame->frame.file),
                                   kl_string(names, frame->frame.function), KL_CONVOLVES);
}

/* A reduction takes its buffer and then its semaphores, and frees both after the launch. */
static bool is_reduction_buffer(const struct search *search, size_t index)
{
    const kl_program_tensors *tensors = &search->program->tensors;
    const struct kl_program_tensor *tensor = &tensors->item[index];
    return index + 1 < tensors->count && tensor->bytes >= LEAST_WORKSPACE_BYTES &&
           tensor->freed - tensor->born == 3 << KL_TIME_SHIFT && tensor[1].freed < tensor->freed &&
           tensor[1].stack == tensor->stack && tensor[1].bytes <= MOST_SEMAPHORE_BYTES &&
           !shape_of(search, tensor);
}

uint64_t kl_scaled_bytes(const struct kl_program *program, const struct kl_program_tensor *tensor,
                         double factor)
{
    const struct kl_whatif *whatif = program->whatif;
    const struct kl_device *device = kl_device(&whatif->trace->names, whatif->memory->index);
    double most = MAX_TENSOR_BYTES;
    if (tensor->is_reduction_buffer && device && device->multiprocessors)
        most =
            fmax((double)device->multiprocessors * REDUCTION_BYTES_PER_SM, (double)tensor->bytes);
    return (uint64_t)fmin(ceil((double)tensor->bytes * factor), most);
}

/* Outputs that the job keeps, and a batch that it makes once and uses in every step. */
static void judge_other(const struct search *search, struct kl_program_tensor *tensor)
{
    const struct kl_stack_product *shape = shape_of(search, tensor);
    if (tensor->label || tensor->origin.purpose != KL_FOR_COMPUTING ||
        kl_is_in_backward(tensor->origin.part) || !is_divisible(search, tensor) ||
        (tensor->freed == KL_NEVER && !shape && kl_workspace_kind(tensor->bytes)))
        return;
    bool leads_with_batch = shape && shape->rank > 1 && shape->size[0] == search->batch;
    tensor->scales = tensor->origin.part == KL_IN_FORWARD_PASS || leads_with_batch;
    tensor->is_doubtful =
        !shape && !tensor->scales && likeness_of(search, tensor) == UNLIKE_WEIGHTS;
}

static struct quota *quota_of(struct kl_table *quotas, const struct kl_program_tensor *tensor)
{
    return kl_table_get(quotas, tensor->bytes << 1 | (tensor->origin.part == KL_IN_BACKWARD_PASS));
}

/* A gradient that is added to an earlier one is a temporary too. */
static void count_candidate(const struct search *search, struct kl_table *quotas,
                            const struct kl_program_tensor *tensor)
{
    bool is_backward = tensor->origin.part == KL_IN_BACKWARD_PASS;
    bool is_gradient = is_backward && tensor->role == KL_GRADIENTS;
    if (!is_gradient && !(may_scale(tensor) && (is_backward || tensor->role == KL_ACTIVATIONS) &&
                          likeness_of(search, tensor) != UNLIKE_WEIGHTS))
        return;
    struct quota *quota = quota_of(quotas, tensor);
    if (!quota->debt) {
        quota->debt = 1;
        quota->weights = is_backward ? weights_of(search, tensor->bytes).trainable : 0;
        quota->weights += search->casts ? weights_of(search, 2 * tensor->bytes).castable : 0;
    }
    if (is_gradient || likeness_of(search, tensor) == IS_WEIGHT)
        quota->weights--;
    else
        quota->candidates += is_backward || cast_weights(search, tensor);
}

static bool takes_quota(struct quota *quota)
{
    quota->debt += quota->weights > 0 ? quota->weights : 0;
    if (quota->debt <= quota->candidates)
        return false;
    quota->debt -= quota->candidates;
    return true;
}

/* Where nothing is kept to be counted: an operator casts its weight first, then its input, and then
 * makes its output. */
static bool is_cast_before_output(const kl_program_tensors *tensors, size_t index)
{
    const struct kl_program_tensor *tensor = &tensors->item[index];
    if (index && tensor[-1].stack == tensor->stack && tensor[-1].is_cast_weight &&
        tensor[-1].bytes > tensor->bytes / BIAS_PART)
        return false;
    return index + 1 < tensors->count && tensor[1].stack == tensor->stack &&
           tensor[1].born < tensor->freed &&
           tensor[1].bytes > tensor->bytes / BIAS_PART / BIAS_PART;
}

static void judge_like_weight(const struct search *search, struct kl_table *quotas, size_t index)
{
    struct kl_program_tensor *tensor = &search->program->tensors.item[index];
    bool may_be_cast = cast_weights(search, tensor);
    if (tensor->origin.part == KL_IN_BACKWARD_PASS) {
        struct quota *quota = quota_of(quotas, tensor);
        tensor->scales = !takes_quota(quota);
        tensor->is_doubtful = quota->weights > 0 && quota->weights < quota->candidates;
    } else if (may_be_cast) {
        tensor->is_cast_weight = tensor->role == KL_ACTIVATIONS
                                     ? takes_quota(quota_of(quotas, tensor))
                                     : is_cast_before_output(&search->program->tensors, index);
        tensor->scales = !tensor->is_cast_weight;
    } else {
        tensor->scales = true;
        tensor->is_doubtful = tensor->origin.part == KL_OUTSIDE_PASSES;
    }
}

static void judge(struct search *search, struct kl_table *quotas, size_t index)
{
    struct kl_program_tensor *tensor = &search->program->tensors.item[index];
    tensor->scales = tensor->is_doubtful = tensor->is_cast_weight = false;
    if (tensor->role == KL_OTHER_TENSORS)
        judge_other(search, tensor);
    if (!may_scale(tensor))
        return;
    enum likeness likeness = likeness_of(search, tensor);
    tensor->is_reduction_buffer = is_reduction_buffer(search, index);
    if (tensor->is_reduction_buffer || kl_is_optional_workspace(search->program, tensor))
        tensor->scales = tensor->is_doubtful = true;
    else if (likeness == IS_WEIGHT)
        tensor->is_cast_weight = cast_weights(search, tensor);
    else if (likeness == MAY_BE_WEIGHT)
        judge_like_weight(search, quotas, index);
    else
        tensor->scales = true;
    if (!tensor->scales || tensor->is_doubtful)
        return;
    tensor->scales = is_divisible(search, tensor);
    *(tensor->scales ? &search->evidence.scaled_bytes : &search->evidence.indivisible_bytes) +=
        (double)tensor->bytes;
    if (tensor->scales && kl_makes_tensor(search->products, tensor->stack, tensor->bytes))
        search->evidence.shaped_bytes += (double)tensor->bytes;
}

/* Matrices have batch times tokens rows, so they count only where nothing has more dimensions. The
 * batch may come second, as in nn.Transformer. */
static uint64_t find_leading_size(const struct search *search)
{
    const kl_program_tensors *tensors = &search->program->tensors;
    struct kl_table totals = KL_STACK_TOTALS;
    const struct kl_stack_total *most = NULL;
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        const struct kl_stack_product *shape = tensor->scales ? shape_of(search, tensor) : NULL;
        if (!shape || shape->rank < 2 || tensor->origin.part != KL_IN_FORWARD_PASS)
            continue;
        uint64_t size = shape->rank == 3 && shape->size[1] == 1 ? 1 : shape->size[0];
        ((struct kl_stack_total *)kl_table_get(&totals, size))->value[shape->rank == 2] +=
            (double)tensor->bytes;
    }
    for (size_t index = 0; index < totals.count; index++) {
        const struct kl_stack_total *total = kl_table_at(&totals, index);
        if (!most || total->value[0] > most->value[0] ||
            (total->value[0] == most->value[0] && total->value[1] > most->value[1]))
            most = total;
    }
    uint64_t size = most ? most->key : 0;
    kl_table_free(&totals);
    return size;
}

struct kl_batch_evidence kl_find_batch_tensors(struct kl_program *program, uint64_t batch)
{
    const kl_program_tensors *tensors = &program->tensors;
    struct kl_table quotas = KL_TABLE_OF(struct quota);
    struct search search = {program,
                            kl_products_of(program),
                            batch,
                            KL_TABLE_OF(struct weight_size),
                            KL_TABLE_OF(uint64_t),
                            KL_TABLE_OF(uint64_t),
                            .casts = false};
    if (!tensors->count)
        return search.evidence;
    list_weights(&search);
    look_at_passes(&search);
    for (size_t first = 0, end = 0; first < tensors->count; first = end) {
        end = kl_pass_end(tensors, first);
        kl_table_clear(&quotas);
        for (size_t index = first; index < end; index++)
            count_candidate(&search, &quotas, &tensors->item[index]);
        for (size_t index = first; index < end; index++)
            judge(&search, &quotas, index);
    }
    search.evidence.leading_size = find_leading_size(&search);
    kl_table_free(&quotas);
    kl_table_free(&search.sizes);
    kl_table_free(&search.weight_shapes);
    kl_table_free(&search.row_counts);
    return search.evidence;
}
