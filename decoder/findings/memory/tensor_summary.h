/* The live tensors at one moment: by role, by module, and the largest. It outlives the model. */
#ifndef KL_FINDINGS_MEMORY_TENSOR_SUMMARY_H
#define KL_FINDINGS_MEMORY_TENSOR_SUMMARY_H

#include "decoder/findings/rule.h"

/* As in JSON and the tables, and as in sentences. */
extern const char *const kl_role_keys[KL_MEMORY_ROLES];
extern const char *const kl_role_labels[KL_MEMORY_ROLES];

/* A module's figures include those of the modules within it. */
struct kl_module_share {
    const char *model; /* the class of its root */
    const char *name;  /* empty for the root */
    struct kl_module_level level;
    unsigned depth; /* 0 for a root */
    uint64_t bytes;
    uint64_t role_bytes[KL_MEMORY_ROLES];
};

/* Tensors of one size and role, from one stack. */
struct kl_tensor_group {
    uint64_t bytes; /* of each */
    uint64_t count;
    enum kl_memory_role role;
    uint32_t stack;
    struct kl_site site;
    const char *module; /* these two may be NULL */
    const char *type;
    unsigned rank; /* these two only with a type */
    uint64_t size[KL_MAX_RANK];
};

struct kl_tensor_summary {
    bool has_labels; /* parameters and optimizer state are recorded, and not inferred */
    uint64_t role_bytes[KL_MEMORY_ROLES];
    size_t module_count;
    struct kl_module_share *module; /* each before those within it, and the largest first */
    size_t group_count;
    struct kl_tensor_group *group; /* the largest tensors first */
    struct kl_evidence_table tables[3];
};

const struct kl_tensor_summary *kl_tensor_summary_at(const struct kl_rule_input *input,
                                                     const struct kl_moment *moment);

struct kl_tensor_group kl_describe_tensor(const struct kl_rule_input *input,
                                          struct kl_held_tensor tensor);

/* "float32 [8, 1024, 151936]", or NULL. */
const char *kl_shape_text(struct kl_arena *arena, const struct kl_tensor_group *group);

/* "activations 13.2 GiB, parameters 1.84 GiB": the largest few. NULL if no role but temporaries and
 * other has anything. */
const char *kl_roles_text(struct kl_arena *arena, const uint64_t role_bytes[KL_MEMORY_ROLES],
                          size_t most);

void kl_total_by_role(const struct kl_moment *moment, uint64_t role_bytes[KL_MEMORY_ROLES]);

#endif
