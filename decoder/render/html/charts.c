#include <math.h>

#include "decoder/findings/report/stack_totals.h"
#include "decoder/render/html/charts.h"
#include "decoder/render/record_names.h"

/* Of a flame graph's whole. Narrower frames could not be seen, or told apart. */
#define LEAST_FLAME_SHARE 0.0005

enum {
    MAX_FLAME_NODES = 2500,
    NAME_COLUMNS = 80,
};

static void put_series(yajl_gen json, const char *key, const struct kl_series *series)
{
    if (!series->count)
        return;
    kl_json_begin_object(json, key);
    kl_json_number(json, "start_ns", (double)series->start_ns);
    kl_json_number(json, "bucket_ns", (double)series->bucket_ns);
    kl_json_begin_array(json, "points"); /* a bucket, its mean and its highest */
    for (size_t index = 0; index < series->count; index++) {
        const struct kl_bucket *bucket = &series->bucket[index];
        if (!bucket->count)
            continue;
        kl_json_count(json, NULL, index);
        kl_json_number(json, NULL, round(bucket->sum / (double)bucket->count));
        kl_json_number(json, NULL, bucket->most);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

static void put_marks(yajl_gen json, const char *key, const struct kl_chart_marks *marks)
{
    kl_json_begin_array(json, key);
    for (size_t index = 0; marks->seen && index <= marks->kept.count; index++) {
        struct kl_chart_mark mark =
            index < marks->kept.count ? marks->kept.item[index] : marks->last;
        if (index == marks->kept.count && mark.ns == marks->kept.item[index - 1].ns)
            break;
        kl_json_begin_array(json, NULL);
        kl_json_number(json, NULL, (double)mark.ns);
        kl_json_count(json, NULL, mark.value);
        yajl_gen_array_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_json_charts(yajl_gen json, const struct kl_charts *charts)
{
    static const unsigned sampled[] = {KL_SAMPLE_GPU_UTILIZATION, KL_SAMPLE_SM_ACTIVITY,
                                       KL_SAMPLE_TENSOR_ACTIVITY, KL_SAMPLE_DRAM_ACTIVITY,
                                       KL_SAMPLE_SM_MHZ,          KL_SAMPLE_MILLIWATTS};
    kl_json_begin_object(json, "series");
    for (size_t index = 0; index < KL_COUNT(sampled); index++)
        put_series(json, kl_field_name(&(struct kl_record){.kind = KL_SAMPLE}, sampled[index]).name,
                   &charts->sample[sampled[index]]);
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++)
        put_series(json, kl_field_name(&(struct kl_record){.kind = KL_PM_SAMPLE}, share).name,
                   &charts->pm_sample[share]);
    put_series(json, "step_ns", &charts->step_lengths);
    yajl_gen_map_close(json);
    put_marks(json, "steps", &charts->steps);
    put_marks(json, "refusals", &charts->failed_allocs);
}

/* A frame's key is its id, and a leaf's is above all of those. So callers sort first. */
struct node {
    uint64_t key;
    uint32_t caller;
    const char *leaf;
    double amount;
};

static int by_key(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct node *)right)->key, ((const struct node *)left)->key);
}

static struct kl_table tree_of(const struct kl_names *names, const struct kl_table *weights,
                               double *total)
{
    struct kl_table nodes = KL_TABLE_OF(struct node);
    for (size_t index = 0; index < weights->count; index++) {
        const struct kl_flame_row *weight = kl_table_at(weights, index);
        const struct kl_name *frame = kl_frame(names, weight->stack);
        uint64_t leaf_key = KL_MAX_NAME_ID + 1 + index;
        *total += weight->amount;
        if (weight->leaf || !frame)
            *(struct node *)kl_table_get(&nodes, leaf_key) =
                (struct node){leaf_key, frame ? weight->stack : 0,
                              weight->leaf ? weight->leaf : "[unknown line]", weight->amount};
        for (uint32_t stack = weight->stack; (frame = kl_frame(names, stack));
             stack = frame->frame.caller) {
            struct node *node = kl_table_get(&nodes, stack);
            node->caller = kl_frame(names, frame->frame.caller) ? frame->frame.caller : 0;
            node->amount += weight->amount;
        }
    }
    kl_sort(nodes.entries, nodes.count, sizeof(struct node), by_key);
    return nodes;
}

static double least_amount_of(const struct kl_table *nodes, double total)
{
    for (double least = LEAST_FLAME_SHARE * total;; least *= 2) {
        size_t count = 0;
        for (size_t index = 0; index < nodes->count; index++)
            count += ((const struct node *)kl_table_at(nodes, index))->amount >= least;
        if (count <= MAX_FLAME_NODES || !(least > 0))
            return least;
    }
}

/* Each node is its key, its caller's, its amount, its name, its place, and whether that is the
 * user's.
 */
static void put_flame(yajl_gen json, const char *key, struct kl_loaded_trace *loaded,
                      struct kl_table weights)
{
    struct kl_arena *arena = loaded->sites.arena;
    double total = 0;
    struct kl_table nodes = tree_of(&loaded->trace->names, &weights, &total);
    double least = least_amount_of(&nodes, total);
    kl_json_begin_object(json, key);
    kl_json_number(json, "total", round(total));
    kl_json_begin_array(json, "nodes");
    for (size_t index = 0; index < nodes.count; index++) {
        const struct node *node = kl_table_at(&nodes, index);
        if (node->amount < least)
            continue;
        struct kl_place place = kl_place_of(&loaded->sites, node->leaf ? 0 : (uint32_t)node->key);
        const char *name = node->leaf ? node->leaf : place.function;
        kl_json_begin_array(json, NULL);
        kl_json_count(json, NULL, node->key);
        kl_json_count(json, NULL, node->caller);
        kl_json_number(json, NULL, round(node->amount));
        kl_json_text(json, NULL, kl_clip(arena, name ? name : "?", NAME_COLUMNS));
        kl_json_text(json, NULL,
                     place.line ? kl_clip(arena, kl_where(arena, &place), NAME_COLUMNS) : NULL);
        kl_json_count(json, NULL, node->leaf ? 2 : kl_is_users(&loaded->sites, &place));
        yajl_gen_array_close(json);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    kl_table_free(&nodes);
    kl_table_free(&weights);
}

void kl_json_flames(yajl_gen json, struct kl_loaded_trace *loaded,
                    const struct kl_device_model *device)
{
    put_flame(json, "memory_flame", loaded, kl_memory_by_stack(loaded, device));
    put_flame(json, "time_flame", loaded, kl_time_by_stack(loaded, device));
}
