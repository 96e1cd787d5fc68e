#include "decoder/findings/report/recomputation_time.h"

#include <math.h>

#include "decoder/findings/time/steady_time.h"
#include "decoder/model/time/durations.h"

struct work {
    double ns;
    double calls;
};

/* A frame's caller has a lower id. */
static uint32_t common_caller(const struct kl_names *names, uint32_t one, uint32_t other)
{
    while (one != other) {
        uint32_t *deeper = one > other ? &one : &other;
        const struct kl_name *frame = kl_frame(names, *deeper);
        *deeper = frame ? frame->frame.caller : 0;
    }
    return one;
}

/* Some of a layer's kernels allocate nothing, so they are found by the frame that calls the layer.
 */
static struct kl_table layer_frames(const struct kl_names *names, const struct kl_program *program,
                                    const kl_layers *layers)
{
    struct kl_table frames = KL_TABLE_OF(uint64_t);
    for (const struct kl_layer *layer = layers->item; layer < layers->item + layers->count;
         layer++) {
        uint32_t frame = program->tensors.item[layer->first].stack;
        for (size_t index = layer->first; index < layer->end; index++)
            frame = common_caller(names, frame, program->tensors.item[index].stack);
        kl_table_get(&frames, frame);
    }
    return frames;
}

static bool is_within(const struct kl_names *names, uint32_t stack, const struct kl_table *frames)
{
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        if (kl_table_find(frames, stack))
            return true;
    }
    return false;
}

/* Where the GPU waits for the CPU, the step grows by the layers' share of the launches. */
struct kl_added_time kl_recomputation_time(const struct kl_model *model,
                                           const struct kl_device_model *device,
                                           const struct kl_program *program,
                                           const kl_layers *layers)
{
    const struct kl_names *names = &model->trace->names;
    const struct kl_table *groups = &device->time->groups;
    struct kl_time_view view = kl_time_view_of(model->trace, model->run, device->time);
    struct kl_table frames = layer_frames(names, program, layers);
    struct work all = {0};
    struct work again = {0};
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        if (group->name.role > KL_ROLE_MEMSET)
            continue;
        struct work work = {kl_gpu_ns(group, view.index), group->sums[view.index].calls};
        all = (struct work){all.ns + work.ns, all.calls + work.calls};
        if (is_within(names, group->name.stack, &frames) &&
            !kl_is_in_backward(kl_origin_of(model->memory->origins, group->name.stack).part))
            again = (struct work){again.ns + work.ns, again.calls + work.calls};
    }
    kl_table_free(&frames);
    if (view.basis < KL_BASIS_TIMED || !view.pace.stepped || again.ns <= 0)
        return (struct kl_added_time){NAN, NAN};
    double launching = view.category_ns[KL_IDLE_LAUNCHES] / view.total_ns;
    double share = view.busy_share * again.ns / all.ns + launching * again.calls / all.calls;
    return (struct kl_added_time){share * view.pace.ns, share};
}
