#include "decoder/replay/changes/layers.h"

#include "decoder/model/stacks/line_totals.h"

enum {
    /* A layer's output is at least this part of its largest tensor. A norm's statistics are less.
     */
    OUTPUT_PART = 256,
    LAST_ADDED_TIME = (1 << KL_TIME_SHIFT) - 1,
};

/* A streak is a stack's allocations in a row. */
struct stack_streaks {
    uint64_t stack;
    size_t count;
    size_t first; /* the places at which the first and the last begin */
    size_t last;
};

struct pass {
    const struct kl_program_tensor *tensor; /* the program's first */
    size_t first;
    size_t end;
    struct kl_table streaks;
};

static bool begins_streak(const struct pass *pass, size_t index)
{
    return index == pass->first || pass->tensor[index].stack != pass->tensor[index - 1].stack;
}

static const struct stack_streaks *streaks_at(const struct pass *pass, size_t index)
{
    return kl_table_find(&pass->streaks, pass->tensor[index].stack);
}

static void count_streaks(struct pass *pass)
{
    kl_table_clear(&pass->streaks);
    for (size_t index = pass->first; index < pass->end; index++) {
        if (!begins_streak(pass, index))
            continue;
        struct stack_streaks *streaks = kl_table_get(&pass->streaks, pass->tensor[index].stack);
        streaks->first = streaks->count++ ? streaks->first : index;
        streaks->last = index;
    }
}

/* From the first activation on, with the first layer's earlier temporaries. */
static bool find_training_part(struct pass *pass)
{
    size_t earliest = pass->first;
    while (pass->first < pass->end && pass->tensor[pass->first].role != KL_ACTIVATIONS)
        pass->first++;
    count_streaks(pass);
    while (pass->first < pass->end && pass->first > earliest && streaks_at(pass, pass->first - 1) &&
           pass->tensor[pass->first - 1].origin.part == KL_IN_FORWARD_PASS)
        pass->first--;
    count_streaks(pass);
    return pass->first < pass->end;
}

/* How often most of the activations' stacks recur, within the span of the opening stack. */
static size_t usual_count(const struct pass *pass, const struct stack_streaks *opening)
{
    struct kl_table totals = KL_STACK_TOTALS;
    struct kl_stack_total most = {0};
    for (size_t index = opening->first; index < opening->last; index++) {
        struct kl_stack_total *total = kl_table_get(&totals, streaks_at(pass, index)->count);
        if (pass->tensor[index].role == KL_ACTIVATIONS)
            total->value[0] += (double)pass->tensor[index].bytes;
        most = total->key > 1 && total->value[0] > most.value[0] ? *total : most;
    }
    kl_table_free(&totals);
    return most.key;
}

/* The last layer ends at the first stack that no earlier one had. Returns that place. */
static size_t add_layers(const struct pass *pass, const struct stack_streaks *opening, size_t usual,
                         kl_layers *layers)
{
    size_t per_layer = opening->count > usual ? (opening->count + usual / 2) / usual : 1;
    size_t before = layers->count;
    size_t streaks = 1;
    size_t index = opening->first;
    *KL_PUSH(layers) = (struct kl_layer){.first = index, .end = index + 1, .pass_end = pass->end};
    while (++index < pass->end) {
        if (index > opening->last && streaks_at(pass, index)->first > opening->last)
            break;
        if (pass->tensor[index].stack == opening->stack && begins_streak(pass, index) &&
            streaks++ % per_layer == 0)
            *KL_PUSH(layers) = (struct kl_layer){.first = index, .pass_end = pass->end};
        layers->item[layers->count - 1].end = index + 1;
    }
    for (size_t layer = before; layer < layers->count; layer++)
        layers->item[layer].calls = layers->count - before;
    return index;
}

kl_layers kl_find_layers(const struct kl_program *program)
{
    const kl_program_tensors *tensors = &program->tensors;
    struct pass pass = {tensors->item, .streaks = KL_TABLE_OF(struct stack_streaks)};
    kl_layers layers = {0};
    for (; pass.first < tensors->count; pass.first = pass.end) {
        const struct kl_program_tensor *first = &tensors->item[pass.first];
        pass.end = kl_pass_end(tensors, pass.first);
        if (first->is_initial || kl_is_in_backward(first->origin.part) ||
            !find_training_part(&pass))
            continue;
        for (size_t index = pass.first; index < pass.end;) {
            const struct stack_streaks *opening = streaks_at(&pass, index);
            size_t usual =
                opening->first == index && opening->stack ? usual_count(&pass, opening) : 0;
            index = usual ? add_layers(&pass, opening, usual, &layers) : index + 1;
        }
    }
    kl_table_free(&pass.streaks);
    return layers;
}

static bool is_transient(const struct kl_program_tensor *tensor)
{
    return tensor->role == KL_ACTIVATIONS || tensor->role == KL_TEMPORARIES;
}

/* The last of any size that is still there when the layer returns. */
static size_t output_of(const struct kl_layer *layer, const kl_program_tensors *tensors,
                        uint64_t end_time)
{
    uint64_t largest = 0;
    size_t output = layer->end;
    for (size_t index = layer->first; index < layer->end; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        if (tensor->freed <= end_time || !is_transient(tensor) || tensor->is_cast_weight)
            continue;
        largest = tensor->bytes > largest ? tensor->bytes : largest;
        output = tensor->bytes > largest / OUTPUT_PART ? index : output;
    }
    return output;
}

/* Backward has reached the layer when it frees the first of its activations. What autocast's cache
 * frees when the forward pass ends may pass for one. */
static uint64_t recomputed_at(const struct kl_layer *layer, const kl_program_tensors *tensors,
                              size_t output, uint64_t pass_time)
{
    uint64_t time = KL_NEVER;
    for (size_t index = layer->first; index < layer->end; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        if (tensor->role == KL_ACTIVATIONS && index != output && tensor->freed > pass_time &&
            tensor->freed < time)
            time = tensor->freed;
    }
    bool keeps_output = output < layer->end && tensors->item[output].role == KL_ACTIVATIONS;
    return time == KL_NEVER && keeps_output ? tensors->item[output].freed : time;
}

/* The layer's operations, pressed into the room just before `time`. */
static uint64_t time_in_second_run(uint64_t time, uint64_t since_start)
{
    uint64_t offset = 1 + (since_start >> KL_TIME_SHIFT);
    return time - (1 << KL_TIME_SHIFT) + (offset < LAST_ADDED_TIME ? offset : LAST_ADDED_TIME);
}

/* Autocast keeps its copies of the weights until the forward pass ends. */
static void checkpoint(const struct kl_layer *layer, size_t program_count,
                       kl_program_tensors *tensors)
{
    uint64_t start_time = tensors->item[layer->first].born;
    uint64_t end_time = tensors->item[layer->end].born - 1;
    uint64_t pass_time =
        layer->pass_end < program_count ? tensors->item[layer->pass_end].born - 1 : KL_NEVER;
    size_t output = output_of(layer, tensors, end_time);
    uint64_t time = recomputed_at(layer, tensors, output, pass_time);
    for (size_t index = layer->first; index < layer->end; index++) {
        struct kl_program_tensor *tensor = &tensors->item[index];
        struct kl_program_tensor copy = *tensor;
        if (index == output && tensor->freed < time)
            tensor->freed = tensor->reusable = time;
        if (index == output || !is_transient(tensor))
            continue;
        if (tensor->role == KL_ACTIVATIONS)
            tensor->freed = tensor->reusable = tensor->is_cast_weight ? pass_time : end_time;
        if (time == KL_NEVER)
            continue;
        copy.born = time_in_second_run(time, copy.born - start_time);
        if (copy.role != KL_ACTIVATIONS || copy.freed < time)
            copy.freed = copy.reusable =
                copy.freed < end_time ? time_in_second_run(time, copy.freed - start_time) : time;
        *KL_PUSH(tensors) = copy;
    }
}

/* The layers of a step that began before the program are unknown, so its activations are left out.
 */
void kl_checkpoint_layers(const kl_layers *layers, kl_program_tensors *tensors)
{
    size_t program_count = tensors->count;
    for (struct kl_program_tensor *tensor = tensors->item;
         tensor < tensors->item + program_count && tensor->is_initial; tensor++)
        tensor->bytes *= tensor->role != KL_ACTIVATIONS || tensor->freed == KL_NEVER;
    for (size_t index = 0; index < layers->count; index++) {
        if (layers->item[index].end < program_count)
            checkpoint(&layers->item[index], program_count, tensors);
    }
}
