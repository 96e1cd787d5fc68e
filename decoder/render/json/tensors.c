/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/report.h"

static void put_roles(yajl_gen json, struct kl_arena *arena,
                      const uint64_t role_bytes[KL_MEMORY_ROLES])
{
    kl_json_begin_object(json, "roles");
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        kl_json_count(json, kl_format(arena, "%s_bytes", kl_role_keys[role]), role_bytes[role]);
    yajl_gen_map_close(json);
}

static void put_module(yajl_gen json, struct kl_arena *arena, const struct kl_module_share *module)
{
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "name", module->name);
    kl_json_text(json, "model", module->model);
    kl_json_text(json, "class", module->level.class_name);
    kl_json_count(json, "depth", module->depth);
    kl_json_number(json, "repeats", module->level.repeats ? (double)module->level.repeats : NAN);
    kl_json_count(json, "live_bytes", module->bytes);
    put_roles(json, arena, module->role_bytes);
    yajl_gen_map_close(json);
}

static void put_group(yajl_gen json, const struct kl_tensor_group *group)
{
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "bytes", group->bytes);
    kl_json_count(json, "count", group->count);
    kl_json_text(json, "role", kl_role_keys[group->role]);
    kl_json_text(json, "module", group->module);
    kl_json_text(json, "dtype", group->type);
    if (group->type) {
        kl_json_begin_array(json, "shape");
        for (unsigned axis = 0; axis < group->rank; axis++)
            kl_json_count(json, NULL, group->size[axis]);
        yajl_gen_array_close(json);
    } else {
        kl_json_null(json, "shape");
    }
    kl_json_site(json, "site", &group->site);
    yajl_gen_map_close(json);
}

void kl_json_tensors(yajl_gen json, const struct kl_tensor_summary *tensors)
{
    struct kl_arena arena = {0};
    put_roles(json, &arena, tensors->role_bytes);
    kl_json_text(json, "roles_evidence",
                 kl_evidence_names[tensors->has_labels ? KL_MEASURED : KL_ESTIMATED]);
    if (tensors->module_count) {
        kl_json_begin_array(json, "modules");
        for (size_t index = 0; index < tensors->module_count; index++)
            put_module(json, &arena, &tensors->module[index]);
        yajl_gen_array_close(json);
    } else {
        kl_json_null(json, "modules");
    }
    kl_json_begin_array(json, "largest_tensors");
    for (size_t index = 0; index < tensors->group_count; index++)
        put_group(json, &tensors->group[index]);
    yajl_gen_array_close(json);
    kl_arena_free(&arena);
}
