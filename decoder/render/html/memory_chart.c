#include <math.h>
#include <stdlib.h>

#include "decoder/findings/report/whatif.h"
#include "decoder/findings/wording.h"
#include "decoder/render/html/charts.h"
#include "decoder/render/html/source_excerpt.h"

enum {
    CHARTED_LINES = 9,
    MAX_CURVES = 3,
    ADDRESS_UNIT = 256,
    NAME_COLUMNS = 120,
};

enum lifetime_kind {
    BLOCK,
    SEGMENT,
    PRIVATE_SEGMENT,
};

#define FIELD(name, member)                           \
    {                                                 \
        name, offsetof(struct kl_usage_point, member) \
    }

static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD("ns", ns),
    FIELD("live", usage.live_bytes),
    FIELD("rounding", usage.rounding_bytes),
    FIELD("pending", usage.pending_bytes),
    FIELD("stranded", usage.inactive_split_bytes),
    FIELD("reusable", usage.reusable_bytes),
    FIELD("graph_pools", usage.private_bytes),
    FIELD("libraries", library_bytes),
    FIELD("reserved", most_reserved_bytes),
    FIELD("least_live", least_live_bytes),
};

static void put_points(yajl_gen json, const struct kl_usage_points *sampled, size_t field_count)
{
    kl_json_number(json, "frame_ns", (double)sampled->point_ns);
    for (size_t field = 0; field < field_count; field++) {
        kl_json_begin_array(json, fields[field].name);
        for (size_t index = 0; index < sampled->points.count; index++) {
            uint64_t value = 0;
            memcpy(&value, (const char *)&sampled->points.item[index] + fields[field].offset,
                   sizeof value);
            kl_json_number(json, NULL,
                           sampled->points.item[index].is_known || !field ? (double)value : NAN);
        }
        yajl_gen_array_close(json);
    }
}

static void put_roles(yajl_gen json, const struct kl_usage_points *chart)
{
    kl_json_begin_object(json, "roles");
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++) {
        kl_json_begin_array(json, kl_role_keys[role]);
        for (size_t index = 0; index < chart->points.count; index++) {
            const struct kl_usage_point *point = &chart->points.item[index];
            kl_json_number(json, NULL, point->is_known ? point->role_bytes[role] : NAN);
        }
        yajl_gen_array_close(json);
    }
    yajl_gen_map_close(json);
}

static double bytes_of(const struct kl_usage_point *point, size_t line)
{
    return line < point->line_count && point->is_known ? fmax(point->line_bytes[line], 0) : 0;
}

struct ranked_line {
    size_t index;
    double most_bytes;
};

static int largest_first(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct ranked_line *)left)->most_bytes,
                         ((const struct ranked_line *)right)->most_bytes);
}

static void put_lines(yajl_gen json, struct kl_loaded_trace *loaded,
                      const struct kl_usage_series *series, struct kl_quoted_files *quoted)
{
    struct kl_arena *arena = loaded->sites.arena;
    const struct kl_usage_points *chart = &series->chart;
    struct ranked_line *ranked = kl_arena_new(arena, series->lines.count * sizeof *ranked);
    kl_json_begin_array(json, "lines");
    for (size_t line = 0; line < series->lines.count; line++) {
        const struct kl_usage_line *held = kl_table_at(&series->lines, line);
        struct kl_site site = kl_site_of(&loaded->sites, held->stack);
        kl_json_text(json, NULL, kl_clip(arena, kl_where(arena, &site.place), NAME_COLUMNS));
        ranked[line].index = line;
        for (size_t index = 0; index < chart->points.count; index++)
            ranked[line].most_bytes =
                fmax(ranked[line].most_bytes, bytes_of(&chart->points.item[index], line));
    }
    yajl_gen_array_close(json);
    kl_sort(ranked, series->lines.count, sizeof *ranked, largest_first);
    kl_json_begin_array(json, "charted");
    for (size_t place = 0;
         place < series->lines.count && place < CHARTED_LINES && ranked[place].most_bytes > 0;
         place++) {
        const struct kl_usage_line *held = kl_table_at(&series->lines, ranked[place].index);
        struct kl_site site = kl_site_of(&loaded->sites, held->stack);
        kl_json_begin_object(json, NULL);
        kl_json_count(json, "line", ranked[place].index);
        kl_json_excerpt(json, "source", &site.place, loaded->trace->origin_ns, quoted);
        kl_json_begin_array(json, "bytes");
        for (size_t index = 0; index < chart->points.count; index++)
            kl_json_number(json, NULL, bytes_of(&chart->points.item[index], ranked[place].index));
        yajl_gen_array_close(json);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

/* A segment comes before the block at its start. */
static int by_address(const void *left, const void *right)
{
    const struct kl_block_lifetime *one = left;
    const struct kl_block_lifetime *other = right;
    int order = KL_DESCENDING(other->address, one->address);
    return order ? order : KL_DESCENDING(one->is_segment, other->is_segment);
}

/* Seven numbers each: the address's step and the size, in units; the kind; the line; and the maps
 * at which it is born, is freed and has died. If there are too many, only the larger blocks go in.
 */
static void put_lifetimes(yajl_gen json, struct kl_loaded_trace *loaded,
                          struct kl_usage_series *series)
{
    uint64_t least_bytes = 0;
    uint64_t address = 0;
    for (size_t count = series->lifetimes.count;
         count > series->most_lifetimes && least_bytes < 1ULL << 56;) {
        least_bytes = least_bytes ? 2 * least_bytes : 1024;
        count = 0;
        for (size_t index = 0; index < series->lifetimes.count; index++)
            count += series->lifetimes.item[index].bytes >= least_bytes;
    }
    kl_sort(series->lifetimes.item, series->lifetimes.count, sizeof *series->lifetimes.item,
            by_address);
    kl_json_count(json, "unit", ADDRESS_UNIT);
    kl_json_count(json, "least_bytes", least_bytes);
    kl_json_begin_array(json, "extras");
    for (size_t index = 0; index < series->lifetimes.count; index++) {
        const struct kl_block_lifetime *lifetime = &series->lifetimes.item[index];
        uint32_t line = lifetime->stack < loaded->trace->names.capacity
                            ? series->line_of_stack[lifetime->stack]
                            : 0;
        const uint64_t numbers[] = {
            lifetime->address / ADDRESS_UNIT - address,
            lifetime->bytes / ADDRESS_UNIT,
            lifetime->is_segment ? (lifetime->is_private ? PRIVATE_SEGMENT : SEGMENT) : BLOCK,
            line ? line - 1 : 0,
            kl_map_from(series, lifetime->born),
            kl_map_from(series, lifetime->freed ? lifetime->freed : lifetime->died),
            kl_map_from(series, lifetime->died)};
        if (lifetime->bytes < least_bytes)
            continue;
        address += numbers[0];
        for (size_t number = 0; number < KL_COUNT(numbers); number++)
            kl_json_count(json, NULL, numbers[number]);
    }
    yajl_gen_array_close(json);
}

static void put_curve(yajl_gen json, const struct kl_whatif *whatif,
                      const struct kl_prediction *prediction, const struct kl_usage_points *chart)
{
    size_t first = chart->points.count;
    uint64_t *requests = kl_new(chart->points.count, sizeof *requests);
    uint64_t *reserved = kl_new(chart->points.count, sizeof *reserved);
    for (; first && chart->points.item[first - 1].requests != KL_NO_REQUESTS; first--)
        requests[first - 1] = chart->points.item[first - 1].requests;
    kl_trace_curve(
        whatif, prediction,
        &(struct kl_curve){chart->points.count - first, requests + first, reserved + first});
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "conf", kl_conf_name(prediction->text));
    kl_json_count(json, "peak", prediction->outcome.peak_reserved_bytes);
    kl_json_flag(json, "fails", prediction->outcome.fails_anew);
    kl_json_begin_array(json, "reserved");
    for (size_t index = 0; index < chart->points.count; index++)
        kl_json_number(json, NULL, reserved[index] ? (double)reserved[index] : NAN);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    free(requests);
    free(reserved);
}

/* The best few that may be advised, and that make a difference. */
static void put_curves(yajl_gen json, struct kl_loaded_trace *loaded,
                       const struct kl_device_model *device, uint64_t limit_bytes)
{
    struct kl_whatif whatif = {loaded->trace, device->memory, loaded->sites.arena,
                               .limit_bytes = limit_bytes};
    struct kl_ranking ranking = {0};
    if (!kl_why_no_replay(loaded->trace, device->memory))
        kl_whatif_begin(&whatif);
    if (whatif.is_trusted)
        ranking = kl_search_confs(&whatif, true);
    kl_json_begin_array(json, "curves");
    uint64_t last_peak = 0;
    for (size_t index = 0, count = 0; index < ranking.count && count < MAX_CURVES; index++) {
        const struct kl_prediction *tried = &ranking.item[index];
        uint64_t peak = tried->outcome.peak_reserved_bytes;
        if (tried->is_recorded || tried->ruled_out || peak == last_peak ||
            peak == whatif.control.peak_reserved_bytes)
            continue;
        put_curve(json, &whatif, tried, &device->memory->cache.series->chart);
        last_peak = peak;
        count++;
    }
    yajl_gen_array_close(json);
}

void kl_json_memory_chart(yajl_gen json, struct kl_loaded_trace *loaded,
                          const struct kl_device_model *device, uint64_t limit_bytes,
                          struct kl_quoted_files *quoted)
{
    struct kl_usage_series *series = device->memory->cache.series;
    if (!kl_has(loaded->trace, KL_ALLOCATOR_EVENTS) || !series->chart.points.count) {
        kl_json_null(json, "memory");
        return;
    }
    kl_json_begin_object(json, "memory");
    kl_json_number(json, "start_ns", (double)series->start_ns);
    kl_json_flag(json, "has_segments", !device->memory->cache.reports_only);
    put_points(json, &series->chart, KL_COUNT(fields));
    put_roles(json, &series->chart);
    put_lines(json, loaded, series, quoted);
    put_curves(json, loaded, device, limit_bytes);
    kl_json_begin_object(json, "maps");
    put_points(json, &series->maps, 2);
    put_lifetimes(json, loaded, series);
    yajl_gen_map_close(json);
    yajl_gen_map_close(json);
}
