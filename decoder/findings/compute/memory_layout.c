/* Tensors are copied only to suit a kernel: cuDNN's fast convolutions want NHWC, and a job may make
 * attention's inputs contiguous though the kernel takes any strides. */
#include <stdlib.h>

#include "decoder/findings/compute/functions.h"

/* PyTorch's own batch norm for NCHW gives each channel to one block. On an H200, ResNet-50's take
 * 2.5 times as long as those for NHWC. */
#define LEFT_OF_NCHW_NORM 0.4

/* cuDNN runs a Conv1d as an image one row high, and no memory format applies to it. */
static bool has_one_row(const struct kl_work *work)
{
    struct kl_operands operands = work->call ? kl_operands_of(work->call) : (struct kl_operands){0};
    const struct kl_operand *first = operands.item;
    return operands.count && first->is.form == KL_TENSOR_ARGUMENT &&
           (first->is.count == 3 ||
            (first->is.count == 4 && first->size[2] == 1 && first->size[3] > 1));
}

static void check_images(const struct kl_rule_input *input)
{
    struct kl_saving saving = {0};
    KL_EACH_WORK (input->work, work) {
        if (work->kind == KL_TRANSPOSING_WORK && !has_one_row(work))
            kl_save(&saving, work, 0, false);
    }
    if (!saving.largest)
        return;
    const char *where = kl_line_of_saving(input, &saving);
    double transposing_share = kl_time_share_of_work(input, saving.ns);
    KL_EACH_WORK (input->work, work) {
        if (work->kind == KL_NCHW_NORM_WORK && !has_one_row(work))
            kl_save(&saving, work, LEFT_OF_NCHW_NORM, true);
    }
    double norm_share = kl_time_share_of_work(input, saving.ns) - transposing_share;
    struct kl_compute_wording wording = {
        "nchw",
        kl_format(input->arena,
                  "Memory layout: the images are NCHW, so cuDNN transposes them around the "
                  "convolutions at %s, for %s of the time%s.",
                  where, kl_percent(transposing_share).text,
                  norm_share >= KL_TIME_INFO_SHARE
                      ? kl_format(input->arena, ", and batch norm's slower NCHW kernels take %s",
                                  kl_percent(norm_share).text)
                      : ""),
        kl_fix_at(input, KL_CHANNELS_LAST, kl_stack_of_saving(input, &saving), where), NULL};
    kl_add_compute_finding(input, &saving, wording);
}

static bool is_own_copy(const struct kl_placed_work *placed)
{
    return placed->work->kind == KL_COPYING_WORK && !placed->line.is_in_layer &&
           kl_kernel_means(placed->work->signature, KL_STRIDED_COPY);
}

/* The result is laid out as the query is, so a copy after the attention goes with those before. */
static void save_copies_around(const struct kl_rule_input *input, kl_placed_works *works,
                               struct kl_function_line attention, struct kl_saving *saving)
{
    struct kl_saving copies = {0};
    bool has_one_before = false;
    size_t kept = 0;
    KL_EACH_PLACED (works, placed) {
        uint32_t line = kl_line_within(input, placed, attention.call);
        bool is_around = line && line != attention.line;
        has_one_before |= is_around && line < attention.line && !placed->is_backward;
        if (is_around)
            kl_save(&copies, placed->work, 0, false);
        else
            works->item[kept++] = *placed;
    }
    works->count = kept;
    if (has_one_before)
        kl_join_savings(saving, &copies);
    free(copies.works.item);
}

/* A function that also launches attention from deeper down, such as the model's, is no part of it.
 */
static void check_attention(const struct kl_rule_input *input)
{
    kl_placed_works works = kl_place_work(input);
    struct kl_line_set attention = {0};
    struct kl_saving saving = {0};
    size_t copies = 0;
    KL_EACH_PLACED (&works, placed) {
        if (placed->work->kind == KL_ATTENTION_WORK && !placed->line.is_in_layer)
            kl_add_to_line_set(&attention, placed->line);
        if (is_own_copy(placed))
            works.item[copies++] = *placed;
    }
    works.count = copies;
    for (size_t index = 0; index < attention.count; index++)
        save_copies_around(input, &works, attention.item[index], &saving);
    free(works.item);
    if (!saving.largest)
        return;
    const char *where = kl_line_of_saving(input, &saving);
    struct kl_compute_wording wording = {
        "attention-copies",
        kl_format(input->arena,
                  "Memory layout: copies around the attention, most of all at %s, take %s.", where,
                  kl_saving_time_text(input, &saving)),
        kl_fix_at(input, KL_COPIES_FOR_ATTENTION, kl_stack_of_saving(input, &saving), where), NULL};
    kl_add_compute_finding(input, &saving, wording);
}

struct kl_check kl_check_memory_layout(const struct kl_rule_input *input)
{
    check_images(input);
    check_attention(input);
    return kl_compute_check(input);
}
