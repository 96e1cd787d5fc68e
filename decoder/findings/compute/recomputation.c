/* Activation checkpointing runs the layers' forward pass twice, in a job whose GPU could hold their
 * activations. */
#include <stdlib.h>

#include "decoder/findings/compute/compute_rule.h"
#include "decoder/findings/memory/memory_rule.h"

/* The cache reserves more than its tensors take, and a longer batch may come. */
#define RESERVED_PER_BYTE 1.15
#define MOST_FILLED_SHARE 0.85

static double needed_bytes(const struct kl_rule_input *input)
{
    return (double)input->memory->cache.peak_reserved_bytes +
           RESERVED_PER_BYTE * (double)input->memory->roles.most_recomputed_bytes;
}

/* What PyTorch may reserve, or NAN. */
static double room_bytes(const struct kl_rule_input *input)
{
    const struct kl_device_memory *memory = input->memory;
    double outside =
        fmax((double)memory->peak_process_bytes - (double)memory->cache.peak_reserved_bytes, 0);
    return memory->total_bytes ? fmin(kl_cap_bytes(input), (double)memory->total_bytes - outside)
                               : NAN;
}

/* The stack that called checkpoint(), which is in the forward stack of the node that recomputes. */
static uint32_t checkpointing_stack(const struct kl_names *names, uint32_t stack)
{
    const struct kl_name *frame = kl_frame(names, stack);
    while (frame && frame->kind != KL_NAME_BACKWARD_NODE)
        frame = kl_frame(names, frame->frame.caller);
    for (uint32_t outer = frame ? frame->frame.line : 0; (frame = kl_frame(names, outer));
         outer = frame->frame.caller) {
        if (kl_frame_means(kl_string(names, frame->frame.file),
                           kl_string(names, frame->frame.function), KL_CHECKPOINTING))
            stack = frame->frame.caller;
    }
    return stack;
}

/* The CPU launches every kernel again too, which shows where the GPU waits for it. */
static void report(const struct kl_rule_input *input, struct kl_saving *saving)
{
    const struct kl_device_memory *memory = input->memory;
    uint32_t stack = checkpointing_stack(&input->trace->names, kl_stack_of_work(saving->largest));
    struct kl_site site = kl_forward_site_of(input->sites, stack);
    const char *where = kl_site_text(input->arena, &site);
    for (size_t index = 0; index < saving->works.count; index++)
        saving->saved_idle_ns +=
            input->time->idle_scale *
            saving->works.item[index].work->group->sums[input->time->index].idle_ns;
    saving->is_minor = input->gpu->is_shared;
    struct kl_compute_wording wording = {
        "checkpointing",
        kl_format(
            input->arena,
            "Needless recomputation: checkpointing runs the forward pass at %s again, for %s. "
            "The job reserves %s, and without checkpointing would need about %s of %s.",
            where, kl_saving_time_text(input, saving),
            kl_bytes(memory->cache.peak_reserved_bytes).text,
            kl_bytes_clamped(needed_bytes(input)).text, kl_bytes_clamped(room_bytes(input)).text),
        kl_fix_at(input, KL_NEEDLESS_CHECKPOINTING, stack, where), NULL};
    struct kl_finding *finding = kl_add_compute_finding(input, saving, wording);
    if (!finding)
        return;
    finding->site = site;
    kl_add_number(&finding->metrics, "peak_reserved_bytes",
                  (double)memory->cache.peak_reserved_bytes);
    kl_add_number(&finding->metrics, "needed_bytes", round(needed_bytes(input)));
    kl_add_number(&finding->metrics, "limit_bytes", round(room_bytes(input)));
}

struct kl_check kl_check_recomputation(const struct kl_rule_input *input)
{
    struct kl_saving saving = {0};
    KL_EACH_WORK (input->work, work) {
        if (work->part == KL_IN_RECOMPUTATION &&
            kl_origin_of(input->memory->process->origins, kl_stack_of_work(work)).is_checkpointed)
            kl_save(&saving, work, 0, false);
    }
    bool recomputes = saving.largest != NULL;
    bool knows_memory = input->memory->roles.most_recomputed_bytes && !isnan(room_bytes(input)) &&
                        !input->memory->cache.was_ever_invalid;
    if (recomputes && knows_memory && !input->memory->failed_alloc.happened &&
        needed_bytes(input) <= MOST_FILLED_SHARE * room_bytes(input))
        report(input, &saving);
    free(saving.works.item);
    if (recomputes && !knows_memory)
        return (struct kl_check){KL_NOTHING_TO_CHECK,
                                 "needs the job's allocations; record it with `kernalin run`"};
    return kl_compute_check(input);
}
