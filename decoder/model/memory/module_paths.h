/* Modules by the names that named_modules() gives, with repeated layers folded. */
#ifndef KL_MODEL_MEMORY_MODULE_PATHS_H
#define KL_MODEL_MEMORY_MODULE_PATHS_H

#include "decoder/model/stacks/sites.h"

enum {
    KL_MAX_MODULE_DEPTH = 32
};

/* A module, or what several have in common. A zeroed one is no module. */
struct kl_module_path {
    uint32_t module;      /* one of them */
    uint32_t depth;       /* how many of its levels they share; the root is the first */
    uint32_t has_numbers; /* a bit for each level whose names differ in a trailing number */
    uint32_t has_classes; /* and for each whose classes differ */
};

struct kl_module_level {
    const char *name;       /* empty for a root */
    const char *class_name; /* NULL if there are several */
    uint32_t repeats;       /* 0 if that is not known */
};

struct kl_module_path kl_path_of_module(const struct kl_names *names, uint32_t module);
struct kl_module_path kl_common_path(const struct kl_names *names, struct kl_module_path one,
                                     struct kl_module_path other);

/* Fills in `path.depth` levels, from the root down. */
void kl_module_levels(struct kl_sites *sites, struct kl_module_path path,
                      struct kl_module_level levels[KL_MAX_MODULE_DEPTH]);

/* "layers.*.mlp" for so many levels, and an empty text for the root alone. */
const char *kl_join_levels(struct kl_arena *arena, const struct kl_module_level *levels,
                           size_t count);

/* The same, of a whole path. NULL if it is no module. */
const char *kl_path_name(struct kl_sites *sites, struct kl_module_path path);

#endif
