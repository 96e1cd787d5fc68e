/* The tree of modules at one moment, with the bytes of each. */
#ifndef KL_FINDINGS_MEMORY_MODULE_SHARES_H
#define KL_FINDINGS_MEMORY_MODULE_SHARES_H

#include "decoder/findings/memory/tensor_summary.h"

/* The one that holds it, or else the one that made it. */
struct kl_module_path kl_module_of_tensor(const struct kl_products *products,
                                          const struct kl_held_tensor *tensor);

void kl_find_module_shares(const struct kl_rule_input *input, const struct kl_moment *moment,
                           struct kl_tensor_summary *summary);

/* The largest few, none of which is within another: the parts of a repeated layer, and the modules
 * outside the layers. */
void kl_add_module_rows(struct kl_arena *arena, const struct kl_tensor_summary *summary,
                        struct kl_evidence_table *table);

#endif
