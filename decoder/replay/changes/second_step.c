#include "decoder/replay/changes/second_step.h"

#include <stdlib.h>

struct size_count {
    uint64_t bytes;
    uint64_t count[KL_MEMORY_ROLES];
};

struct extension {
    kl_program_tensors *tensors;
    size_t recorded; /* how many of them there were */
    uint64_t time;
    uint32_t lane;
    uint32_t stack;
    KL_LIST(uint64_t) weights; /* the sizes of the parameters that train */
    struct kl_table present;   /* by size: the live tensors that are not yet accounted for */
};

static uint64_t next_time(struct extension *extension)
{
    return extension->time += 1 << KL_TIME_SHIFT;
}

static void survey(struct extension *extension)
{
    for (size_t index = 0; index < extension->recorded; index++) {
        const struct kl_program_tensor *tensor = &extension->tensors->item[index];
        if (tensor->freed != KL_NEVER)
            continue;
        ((struct size_count *)kl_table_get(&extension->present, tensor->bytes))
            ->count[tensor->role]++;
        if (tensor->role == KL_PARAMETERS && tensor->label != KL_LABEL_FROZEN_PARAMETER + 1)
            *KL_PUSH(&extension->weights) = tensor->bytes;
    }
}

static void add_unless_present(struct extension *extension, uint64_t bytes,
                               enum kl_memory_role role)
{
    struct size_count *present = kl_table_get(&extension->present, bytes);
    if (role != KL_TEMPORARIES && present->count[role]) {
        present->count[role]--;
        return;
    }
    *KL_PUSH(extension->tensors) = (struct kl_program_tensor){
        bytes,           next_time(extension), KL_NEVER, KL_NEVER, extension->stack,
        extension->lane, .role = role};
}

static void end_life(struct extension *extension, size_t index, enum kl_memory_role role)
{
    struct kl_program_tensor *tensor = &extension->tensors->item[index];
    if (tensor->role == role && tensor->freed == KL_NEVER)
        tensor->freed = tensor->reusable = next_time(extension);
}

static void free_all(struct extension *extension, enum kl_memory_role role)
{
    for (size_t index = 0; index < extension->tensors->count; index++)
        end_life(extension, index, role);
}

/* Activations go and gradients come, both from the last layer to the first. */
static void finish_backward(struct extension *extension, size_t first)
{
    size_t count = extension->recorded - first;
    size_t weight = extension->weights.count;
    free_all(extension, KL_TEMPORARIES);
    for (size_t left = count; left--;) {
        end_life(extension, first + left, KL_ACTIVATIONS);
        while (weight && weight * count > left * extension->weights.count)
            add_unless_present(extension, extension->weights.item[--weight], KL_GRADIENTS);
    }
}

/* Adam's default, foreach, makes one more copy of every parameter. */
static void finish_optimizer(struct extension *extension, unsigned states, bool is_fused)
{
    for (size_t index = 0; index < extension->weights.count * states; index++)
        add_unless_present(extension, extension->weights.item[index / states], KL_OPTIMIZER_STATE);
    for (size_t index = 0; index < extension->weights.count && states > 1 && !is_fused; index++)
        add_unless_present(extension, extension->weights.item[index], KL_TEMPORARIES);
    free_all(extension, KL_TEMPORARIES);
}

static uint64_t shifted(uint64_t time, uint64_t shift)
{
    return time == KL_NEVER ? KL_NEVER : time + shift;
}

/* A gradient that is added to an earlier one is freed at once. */
static void repeat(struct extension *extension, const kl_program_tensors *step, bool accumulates)
{
    uint64_t shift = next_time(extension) - step->item->born;
    for (size_t index = 0; index < step->count; index++) {
        struct kl_program_tensor tensor = step->item[index];
        tensor.born += shift;
        tensor.freed = shifted(tensor.freed, shift);
        tensor.reusable = shifted(tensor.reusable, shift);
        if (accumulates && tensor.role == KL_GRADIENTS)
            tensor.freed = tensor.reusable = tensor.born + 1;
        extension->time = tensor.born > extension->time ? tensor.born : extension->time;
        *KL_PUSH(extension->tensors) = tensor;
    }
}

static bool is_of_passes(const struct kl_program_tensor *tensor)
{
    return tensor->origin.part != KL_IN_OPTIMIZER && !tensor->origin.purpose &&
           (tensor->role == KL_ACTIVATIONS || tensor->role == KL_TEMPORARIES ||
            tensor->role == KL_GRADIENTS);
}

uint64_t kl_add_second_step(const struct kl_program *program, const struct kl_job_change *change,
                            kl_program_tensors *tensors)
{
    const struct kl_program_tensor *failed = &program->tensors.item[program->tensors.count - 1];
    struct kl_model_state state = kl_model_state_of(program);
    struct extension extension = {tensors,       tensors->count,
                                  failed->born,  failed->lane,
                                  failed->stack, .present = KL_TABLE_OF(struct size_count)};
    kl_program_tensors step = {0};
    size_t first = 0;
    while (first + 1 < program->tensors.count && tensors->item[first].role != KL_ACTIVATIONS)
        first++;
    for (size_t index = first; index < tensors->count; index++) {
        if (is_of_passes(&tensors->item[index]))
            *KL_PUSH(&step) = tensors->item[index];
    }
    survey(&extension);
    if (failed->origin.part == KL_IN_OPTIMIZER)
        free_all(&extension, KL_TEMPORARIES);
    else
        finish_backward(&extension, first);
    finish_optimizer(&extension, state.states_per_parameter, change->fuses_optimizer);
    free_all(&extension, KL_ACTIVATIONS);
    if (!change->accumulates)
        free_all(&extension, KL_GRADIENTS);
    if (step.count)
        repeat(&extension, &step, change->accumulates);
    kl_table_free(&extension.present);
    free(extension.weights.item);
    free(step.item);
    return extension.time;
}
