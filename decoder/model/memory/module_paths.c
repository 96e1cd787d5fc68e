#include "decoder/model/memory/module_paths.h"

struct lineage {
    uint32_t count;
    const struct kl_module *level[KL_MAX_MODULE_DEPTH]; /* from the root */
};

static struct lineage lineage_of(const struct kl_names *names, uint32_t id)
{
    struct lineage lineage = {0};
    uint32_t depth = 0;
    const struct kl_name *name = NULL;
    for (uint32_t at = id; (name = kl_name(names, at, KL_NAME_MODULE)); at = name->module.parent)
        depth++;
    lineage.count = depth < KL_MAX_MODULE_DEPTH ? depth : KL_MAX_MODULE_DEPTH;
    for (uint32_t at = id; (name = kl_name(names, at, KL_NAME_MODULE)); at = name->module.parent) {
        if (--depth < KL_MAX_MODULE_DEPTH)
            lineage.level[depth] = &name->module;
    }
    return lineage;
}

static const char *text_of(const struct kl_names *names, uint32_t id)
{
    const char *text = kl_string(names, id);
    return text ? text : "";
}

/* "denselayer" of "denselayer12", and nothing of "3" or of "*". */
static size_t stem_length(const char *name)
{
    size_t length = strlen(name);
    while (length && strchr("0123456789" KL_REPEATED_MODULE, name[length - 1]))
        length--;
    return length;
}

struct kl_module_path kl_path_of_module(const struct kl_names *names, uint32_t module)
{
    return (struct kl_module_path){module, .depth = lineage_of(names, module).count};
}

struct kl_module_path kl_common_path(const struct kl_names *names, struct kl_module_path one,
                                     struct kl_module_path other)
{
    struct lineage ours = lineage_of(names, one.module);
    struct lineage theirs = lineage_of(names, other.module);
    struct kl_module_path common = {one.module, 0, one.has_numbers | other.has_numbers,
                                    one.has_classes | other.has_classes};
    for (; common.depth < one.depth && common.depth < other.depth; common.depth++) {
        const struct kl_module *left = ours.level[common.depth];
        const struct kl_module *right = theirs.level[common.depth];
        const char *name = text_of(names, left->name);
        const char *other_name = text_of(names, right->name);
        size_t stem = stem_length(name);
        if ((!common.depth && left != right) || stem != stem_length(other_name) ||
            strncmp(name, other_name, stem) != 0)
            break;
        common.has_numbers |= (uint32_t)(left->name != right->name) << common.depth;
        common.has_classes |= (uint32_t)(left->class_name != right->class_name) << common.depth;
    }
    return common;
}

void kl_module_levels(struct kl_sites *sites, struct kl_module_path path,
                      struct kl_module_level levels[KL_MAX_MODULE_DEPTH])
{
    const struct kl_names *names = &sites->trace->names;
    struct lineage lineage = lineage_of(names, path.module);
    for (uint32_t depth = 0; depth < path.depth && depth < lineage.count; depth++) {
        const struct kl_module *module = lineage.level[depth];
        const char *name = text_of(names, module->name);
        bool is_merged = (path.has_numbers | path.has_classes) >> depth & 1;
        levels[depth] = (struct kl_module_level){
            path.has_numbers >> depth & 1
                ? kl_format(sites->arena, "%.*s" KL_REPEATED_MODULE, (int)stem_length(name), name)
                : kl_keep(sites->arena, name),
            path.has_classes >> depth & 1
                ? NULL
                : kl_keep(sites->arena, text_of(names, module->class_name)),
            is_merged ? 0 : module->repeats};
    }
}

const char *kl_join_levels(struct kl_arena *arena, const struct kl_module_level *levels,
                           size_t count)
{
    const char *joined = "";
    for (size_t depth = 1; depth < count; depth++)
        joined = kl_format(arena, "%s%s%s", joined, depth > 1 ? "." : "", levels[depth].name);
    return joined;
}

const char *kl_path_name(struct kl_sites *sites, struct kl_module_path path)
{
    struct kl_module_level levels[KL_MAX_MODULE_DEPTH] = {0};
    kl_module_levels(sites, path, levels);
    return path.depth ? kl_join_levels(sites->arena, levels, path.depth) : NULL;
}
