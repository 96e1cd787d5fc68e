#include "decoder/findings/memory/large_tensor.h"

#include "decoder/findings/wording.h"

/* Its copies must be this much of all that was needed, or something else is the problem. */
#define LEAST_SHARE 0.35
/* Sizes this close are one tensor's: a loss drops one token, and a failed request is rounded up. */
#define SAME_SIZE 0.02

enum {
    FAR_LARGER = 3,  /* times the largest of the rest */
    MOST_COPIES = 8, /* more are an ordinary activation of every layer */
    WIDEST_TYPE = 4, /* in halves: a copy may have a narrower type */
    GRANULE_BYTES = 512,
};

struct copies {
    double bytes;
    unsigned count;
    uint64_t largest_other_bytes;
    struct kl_tensor_group first; /* one from the forward pass, if any is */
    const struct kl_framework_row *row;
    enum kl_meaning meaning;
};

struct kl_tensor_group kl_failed_tensor(const struct kl_rule_input *input)
{
    const struct kl_failed_alloc *failed = &input->memory->failed_alloc;
    struct kl_held_tensor tensor = {failed->bytes, failed->stack, .role = KL_TEMPORARIES};
    for (uint64_t less = 0; less < GRANULE_BYTES && less < failed->bytes; less++) {
        if (kl_makes_tensor(&input->memory->process->products, failed->stack,
                            failed->bytes - less)) {
            tensor.bytes -= less;
            break;
        }
    }
    return kl_describe_tensor(input, tensor);
}

static bool comes_and_goes(const struct kl_held_tensor *tensor)
{
    return tensor->role == KL_ACTIVATIONS || tensor->role == KL_TEMPORARIES;
}

static bool is_copy(uint64_t bytes, uint64_t largest_bytes)
{
    for (unsigned times = 1; times < WIDEST_TYPE; times *= 2) {
        double ratio = (double)bytes * times / (double)largest_bytes;
        if (ratio > 1 - SAME_SIZE && ratio < 1 + SAME_SIZE)
            return true;
    }
    return false;
}

static bool is_from_forward(const struct kl_rule_input *input, uint32_t stack)
{
    return !kl_is_in_backward(kl_origin_of(input->memory->process->origins, stack).part);
}

static void add_copy(const struct kl_rule_input *input, struct kl_tensor_group tensor,
                     struct copies *copies)
{
    static const enum kl_meaning kinds[] = {KL_MAKES_LOGITS, KL_MAKES_ATTENTION_SCORES};
    bool is_better =
        is_from_forward(input, tensor.stack) &&
        (!is_from_forward(input, copies->first.stack) || tensor.rank > copies->first.rank);
    if (!copies->count++ || is_better)
        copies->first = tensor;
    copies->bytes += (double)tensor.bytes;
    for (size_t kind = 0; kind < KL_COUNT(kinds) && !copies->row; kind++) {
        copies->meaning = kinds[kind];
        copies->row = kl_stack_means(&input->trace->names, tensor.stack, kinds[kind]);
    }
}

static struct copies find_copies(const struct kl_rule_input *input, const struct kl_moment *failure)
{
    struct kl_tensor_group failed = kl_failed_tensor(input);
    struct copies copies = {0};
    uint64_t largest = failed.bytes;
    for (size_t index = 0; index < failure->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &failure->tensors.item[index];
        largest = comes_and_goes(tensor) && tensor->bytes > largest ? tensor->bytes : largest;
    }
    if (is_copy(failed.bytes, largest))
        add_copy(input, failed, &copies);
    for (size_t index = 0; index < failure->tensors.count && copies.count <= MOST_COPIES; index++) {
        const struct kl_held_tensor *tensor = &failure->tensors.item[index];
        if (comes_and_goes(tensor) && is_copy(tensor->bytes, largest))
            add_copy(input, kl_describe_tensor(input, *tensor), &copies);
        else if (comes_and_goes(tensor) && tensor->bytes > copies.largest_other_bytes)
            copies.largest_other_bytes = tensor->bytes;
    }
    bool stands_out =
        copies.count <= MOST_COPIES && largest / FAR_LARGER >= copies.largest_other_bytes;
    return stands_out ? copies : (struct copies){0};
}

/* A softmax may be of anything. Attention's scores are square. */
static bool is_square(const struct kl_tensor_group *tensor)
{
    return tensor->rank > 2 && tensor->size[tensor->rank - 1] == tensor->size[tensor->rank - 2];
}

struct kl_large_tensor kl_large_tensor_at(const struct kl_rule_input *input,
                                          const struct kl_moment *failure)
{
    struct kl_arena *arena = input->arena;
    struct copies copies = find_copies(input, failure);
    const struct kl_tensor_group *first = &copies.first;
    double needed = (double)(failure->usage.live_bytes + input->memory->failed_alloc.bytes);
    if (copies.bytes < LEAST_SHARE * needed || input->memory->failed_alloc.by_driver)
        return (struct kl_large_tensor){0};
    const char *shape = kl_shape_text(arena, first);
    const char *where = kl_site_text(arena, &first->site);
    bool is_head = first->module && kl_module_means(first->module, KL_MAKES_LOGITS);
    bool is_logits = is_head || (copies.row && copies.meaning == KL_MAKES_LOGITS);
    bool is_scores = !is_logits && copies.row && (copies.row->fix || is_square(first));
    enum kl_meaning meaning = is_logits ? KL_MAKES_LOGITS : KL_MAKES_ATTENTION_SCORES;
    const char *subject = kl_format(arena, "One tensor from %s", where);
    if (is_logits || is_scores)
        subject = is_logits ? "The logits" : "The attention scores";
    if (!shape && is_logits)
        shape = "one value per token and class or vocabulary entry";
    return (struct kl_large_tensor){
        is_logits ? "logits" : "large-tensor",
        kl_format(arena, "%s%s%s%s%s need%s %s, far more than any other tensor.", subject,
                  shape ? " (" : "", shape ? shape : "", shape ? ")" : "",
                  copies.count > 1 ? ", with copies and gradients," : "",
                  is_logits || is_scores ? "" : "s", kl_bytes_clamped(copies.bytes).text),
        is_logits || is_scores
            ? kl_format(arena, "Or: %s.", kl_fix_at(input, meaning, first->stack, where))
            : kl_format(arena, "Or compute the tensor at %s in chunks.", where),
        first->site, is_logits || is_scores};
}
