#include "decoder/findings/compute/functions.h"

#include "libkernalin/format/hash.h"

static uint64_t source_of(const struct kl_frame *frame)
{
    return kl_hash_mix(0, (uint64_t)frame->file << 32 | frame->function);
}

static uint64_t call_of(const struct kl_frame *frame)
{
    return kl_hash_mix(source_of(frame), frame->caller);
}

struct kl_function_line kl_function_line_of(const struct kl_rule_input *input, uint32_t stack)
{
    const struct kl_names *names = &input->trace->names;
    struct kl_function_line line = {0};
    const struct kl_name *name = NULL;
    for (; (name = kl_name(names, stack, KL_NAME_PYTHON_FRAME)) &&
           kl_is_runtime_frame(input->sites, stack);
         stack = name->frame.caller)
        line.is_in_layer |=
            kl_file_means(kl_string(names, name->frame.file), KL_BUILT_IN_LAYER) != NULL;
    if (!name)
        return (struct kl_function_line){0};
    line.frame = stack;
    line.line = name->frame.line;
    line.source = source_of(&name->frame);
    line.call = call_of(&name->frame);
    return line;
}

struct kl_function_line kl_calling_line(const struct kl_rule_input *input,
                                        struct kl_function_line line)
{
    const struct kl_name *name = kl_frame(&input->trace->names, line.frame);
    return kl_function_line_of(input, name ? name->frame.caller : 0);
}

void kl_add_to_line_set(struct kl_line_set *set, struct kl_function_line line)
{
    for (size_t index = 0; index < set->count; index++) {
        if (set->item[index].frame == line.frame)
            return;
    }
    if (set->count < KL_COUNT(set->item))
        set->item[set->count++] = line;
}

struct known_line {
    uint64_t stack;
    struct kl_function_line line;
};

kl_placed_works kl_place_work(const struct kl_rule_input *input)
{
    kl_placed_works works = {0};
    struct kl_table lines = KL_TABLE_OF(struct known_line);
    KL_EACH_WORK (input->work, work) {
        uint32_t stack = kl_forward_stack_of(&input->trace->names, kl_stack_of_work(work));
        struct known_line *known = kl_table_find(&lines, stack);
        if (!known) {
            known = kl_table_add(&lines, stack);
            known->line = kl_function_line_of(input, stack);
        }
        if (known->line.frame)
            *KL_PUSH(&works) =
                (struct kl_placed_work){work, stack, stack != kl_stack_of_work(work), known->line};
    }
    kl_table_free(&lines);
    return works;
}

uint32_t kl_line_within(const struct kl_rule_input *input, const struct kl_placed_work *placed,
                        uint64_t call)
{
    const struct kl_name *name = NULL;
    for (uint32_t frame = placed->line.frame; (name = kl_frame(&input->trace->names, frame));
         frame = name->frame.caller) {
        if (call_of(&name->frame) == call)
            return name->frame.line;
    }
    return 0;
}
