#include "decoder/replay/changes/outlook.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/replay/changes/second_step.h"

/* For the gaps between blocks, in a part of the step that no replay has seen. */
#define UNSEEN_MARGIN 0.02

enum {
    ADAM_STATES = 2,
    /* The backward of one operator holds the gradients of its output and of its input. */
    GRADIENTS_IN_FLIGHT = 2,
    LEAST_PIECE_BYTES = 32 << 20,
    MAX_PIECES = 1024,
};

/* An iteration runs from the end of one backward pass to the end of the next. */
struct iterations {
    size_t earlier; /* the places at which the last two begin */
    size_t current;
    size_t match; /* the earlier one's allocation that answers to the failed one; or `current` */
};

struct difference {
    uint64_t time;
    double bytes;
};

static const struct kl_program_tensor *failed_of(const struct kl_program *program)
{
    return &program->tensors.item[program->tensors.count - 1];
}

static struct iterations iterations_of(const struct kl_program *program)
{
    const kl_program_tensors *tensors = &program->tensors;
    struct iterations found = {0};
    size_t occurrences = 0;
    for (size_t first = 0, end = 0; first < tensors->count; first = end) {
        end = kl_pass_end(tensors, first);
        if (tensors->item[first].is_initial)
            found = (struct iterations){end, end, end};
        else if (end < tensors->count && kl_is_in_backward(tensors->item[first].origin.part))
            found = (struct iterations){found.current, end, end};
    }
    for (size_t index = found.current; index < tensors->count; index++)
        occurrences += tensors->item[index].stack == failed_of(program)->stack;
    for (size_t index = found.earlier; index < found.current && occurrences; index++) {
        occurrences -= tensors->item[index].stack == failed_of(program)->stack;
        found.match = occurrences ? found.current : index;
    }
    return found;
}

/* Lightning runs its forward and backward passes within the optimizer's step. */
static bool has_stepped(const struct kl_program *program)
{
    const struct kl_whatif *whatif = program->whatif;
    uint64_t steps = whatif->memory->failed_alloc.steps_before;
    return whatif->opens_mid_run || steps > 1 ||
           (steps == 1 && iterations_of(program).current &&
            failed_of(program)->origin.part != KL_IN_OPTIMIZER);
}

enum kl_outlook kl_outlook_of(const struct kl_program *program)
{
    struct iterations iterations = iterations_of(program);
    unsigned part = failed_of(program)->origin.part;
    if (iterations.match < iterations.current)
        return has_stepped(program) ? KL_REST_AS_BEFORE : KL_REST_IS_ASSUMED;
    return part >= KL_IN_BACKWARD_PASS ? KL_REST_IS_ASSUMED : KL_REST_IS_UNKNOWN;
}

static double bytes_at_end(const kl_program_tensors *tensors, enum kl_memory_role role)
{
    double bytes = 0;
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        bytes += tensor->role == role && tensor->freed == KL_NEVER ? (double)tensor->bytes : 0;
    }
    return bytes;
}

/* A whole backward pass shows which parameters train, and else only their labels do. */
static uint64_t gradient_bytes_of(const struct kl_program *program)
{
    const kl_program_tensors *tensors = &program->tensors;
    size_t current = iterations_of(program).current;
    uint64_t seen = 0;
    uint64_t trainable = 0;
    bool trains = false;
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        if (tensor->role == KL_GRADIENTS && current && current <= tensors->count &&
            kl_is_live_at(tensor, tensors->item[current - 1].born))
            seen += tensor->bytes;
        if (tensor->role == KL_PARAMETERS && tensor->freed == KL_NEVER &&
            tensor->label != KL_LABEL_FROZEN_PARAMETER + 1)
            trainable += tensor->bytes;
        trains |= tensor->role == KL_ACTIVATIONS || tensor->origin.part >= KL_IN_BACKWARD_PASS;
    }
    return seen ? seen : trainable * trains;
}

struct kl_model_state kl_model_state_of(const struct kl_program *program)
{
    const struct kl_program_tensor *failed = failed_of(program);
    bool has_one =
        kl_stack_means(&program->whatif->trace->names, failed->stack, KL_ONE_STATE_PER_PARAMETER);
    struct kl_model_state state = {
        .parameter_bytes = (uint64_t)bytes_at_end(&program->tensors, KL_PARAMETERS),
        .gradient_bytes = gradient_bytes_of(program),
        .optimizer_bytes = (uint64_t)bytes_at_end(&program->tensors, KL_OPTIMIZER_STATE),
        .states_per_parameter = has_one ? 1 : ADAM_STATES,
        .knows_optimizer = has_stepped(program) || failed->origin.part == KL_IN_OPTIMIZER};
    uint64_t assumed = state.gradient_bytes * state.states_per_parameter;
    if (!has_stepped(program) && assumed > state.optimizer_bytes)
        state.optimizer_bytes = assumed;
    return state;
}

static int earliest_first(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct difference *)right)->time,
                         ((const struct difference *)left)->time);
}

/* The most by which the tensors that come and go in each step rise above what they were at `from`,
 * until `until`. Those that grow with the batch count `factor` times. */
static double rise_between(const kl_program_tensors *tensors, uint64_t from, uint64_t until,
                           double factor)
{
    KL_LIST(struct difference) differences = {0};
    double level = 0;
    double rise = 0;
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        double bytes = (double)tensor->bytes * (tensor->scales ? factor : 1);
        if (tensor->role != KL_ACTIVATIONS && tensor->role != KL_TEMPORARIES &&
            tensor->role != KL_GRADIENTS)
            continue;
        if (tensor->born > from && tensor->born <= until)
            *KL_PUSH(&differences) = (struct difference){tensor->born, bytes};
        if (tensor->freed > from && tensor->freed <= until)
            *KL_PUSH(&differences) = (struct difference){tensor->freed, -bytes};
    }
    kl_sort(differences.item, differences.count, sizeof *differences.item, earliest_first);
    for (size_t index = 0; index < differences.count; index++)
        rise = fmax(rise, level += differences.item[index].bytes);
    free(differences.item);
    return rise;
}

static double scaled_bytes(const struct kl_program *program, size_t first, size_t last)
{
    double bytes = 0;
    for (size_t index = first; index <= last; index++)
        bytes +=
            program->tensors.item[index].scales ? (double)program->tensors.item[index].bytes : 0;
    return bytes;
}

/* The rest of the earlier iteration, grown as the current one has grown so far. */
static double rise_as_before(const struct kl_program *program, const kl_program_tensors *tensors,
                             struct iterations iterations)
{
    double before = scaled_bytes(program, iterations.earlier, iterations.match);
    double now = scaled_bytes(program, iterations.current, program->tensors.count - 1);
    return rise_between(tensors, tensors->item[iterations.match].born,
                        tensors->item[iterations.current].born - 1,
                        before > 0 && now > 0 ? now / before : 1);
}

/* The layers that have not run yet, where the trace says how many there are. */
static double rise_of_later_layers(const struct kl_program *program,
                                   const kl_program_tensors *tensors)
{
    const struct kl_program_tensor *failed = failed_of(program);
    const struct kl_names *names = &program->whatif->trace->names;
    kl_layers layers = kl_find_layers(program);
    const struct kl_layer *last = layers.count > 1 ? &layers.item[layers.count - 1] : NULL;
    uint32_t repeats = 0;
    double kept = 0;
    const struct kl_name *name = NULL;
    for (uint32_t id =
             kl_module_that_made(kl_products_of(program), failed->stack, failed->bytes).module;
         (name = kl_name(names, id, KL_NAME_MODULE)); id = name->module.parent)
        repeats = name->module.repeats > 1 ? name->module.repeats : repeats;
    bool is_within = last && last->end == program->tensors.count && repeats > last->calls;
    for (size_t index = is_within ? last[-1].first : 0; is_within && index < last[-1].end; index++)
        kept += tensors->item[index].freed == KL_NEVER ? (double)tensors->item[index].bytes : 0;
    kept *= is_within ? (double)(repeats - last->calls) : 0;
    free(layers.item);
    return kept;
}

static double rise_of_first_backward(const kl_program_tensors *tensors)
{
    double largest = 0;
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        if (tensor->scales && tensor->freed == KL_NEVER)
            largest = fmax(largest, (double)tensor->bytes);
    }
    return GRADIENTS_IN_FLIGHT * largest;
}

/* How far the rest of the step rises above the end. Adam's default, foreach, makes one more copy of
 * every parameter. */
static double rise_of_rest(const struct kl_program *program, const struct kl_job_change *change,
                           const kl_program_tensors *tensors)
{
    struct iterations iterations = iterations_of(program);
    struct kl_model_state state = kl_model_state_of(program);
    double gradients = (double)state.gradient_bytes;
    double missing_gradients = fmax(gradients - bytes_at_end(tensors, KL_GRADIENTS), 0);
    double missing_state =
        fmax((double)state.optimizer_bytes - bytes_at_end(tensors, KL_OPTIMIZER_STATE), 0);
    double rise = missing_state + (change->accumulates ? missing_gradients : 0);
    if (iterations.match < iterations.current)
        rise += rise_as_before(program, tensors, iterations);
    else if (gradients > 0)
        rise += rise_of_later_layers(program, tensors) + rise_of_first_backward(tensors);
    if (has_stepped(program) || gradients <= 0)
        return rise;
    bool copies = !change->fuses_optimizer && state.states_per_parameter > 1;
    return fmax(rise, missing_state + missing_gradients + (copies ? gradients : 0) -
                          bytes_at_end(tensors, KL_TEMPORARIES) -
                          bytes_at_end(tensors, KL_ACTIVATIONS));
}

/* In pieces like the tensor that failed, all live at once. */
static void add_pieces(kl_program_tensors *tensors, struct kl_program_tensor piece, uint64_t bytes)
{
    uint64_t least =
        bytes / MAX_PIECES > LEAST_PIECE_BYTES ? bytes / MAX_PIECES : LEAST_PIECE_BYTES;
    uint64_t most = piece.bytes > least ? piece.bytes : least;
    for (; bytes; bytes -= piece.bytes) {
        piece.born++;
        piece.bytes = bytes < most ? bytes : most;
        *KL_PUSH(tensors) = piece;
    }
}

void kl_add_rest_of_step(const struct kl_program *program, const struct kl_job_change *change,
                         kl_program_tensors *tensors)
{
    struct kl_program_tensor piece = tensors->item[program->tensors.count - 1];
    struct iterations iterations = iterations_of(program);
    double bytes = 0;
    if (iterations.match == iterations.current && piece.origin.part >= KL_IN_BACKWARD_PASS &&
        !has_stepped(program))
        piece.born = kl_add_second_step(program, change, tensors);
    else
        bytes = rise_of_rest(program, change, tensors);
    double live = bytes;
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        live += bytes_at_end(tensors, role);
    if (kl_outlook_of(program) != KL_REST_AS_BEFORE && kl_model_state_of(program).gradient_bytes)
        bytes += UNSEEN_MARGIN * live;
    add_pieces(tensors, piece, (uint64_t)fmin(bytes, 0x1p56));
}
