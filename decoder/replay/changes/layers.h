/* A model's repeated layers, found where the stacks of a forward pass repeat, and what activation
 * checkpointing does to their tensors. */
#ifndef KL_REPLAY_CHANGES_LAYERS_H
#define KL_REPLAY_CHANGES_LAYERS_H

#include "decoder/replay/changes/program.h"

/* One call of one layer, as places in the program. */
struct kl_layer {
    size_t first;
    size_t end;
    size_t pass_end; /* of its forward pass */
    size_t calls;    /* of this layer's kind in that pass */
};

typedef KL_LIST(struct kl_layer) kl_layers;

/* Only those of passes that keep activations. The caller frees the list. */
kl_layers kl_find_layers(const struct kl_program *program);

/* Each layer keeps only its output, and runs again when backward reaches it. `tensors` begins as
 * the program's own, and gains the second run's. */
void kl_checkpoint_layers(const kl_layers *layers, kl_program_tensors *tensors);

#endif
