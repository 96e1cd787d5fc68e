#include <math.h>
#include <stdlib.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/report/whatif.h"
#include "decoder/render/html/charts.h"
#include "decoder/render/html/source_excerpt.h"

enum {
    CHARTED_LINES = 9,
    MAX_CURVES = 3,
    ADDRESS_UNIT = 256,
    NAME_COLUMNS = 120,
};

enum extra_kind {
    BLOCK,
    SEGMENT,
    PRIVATE_SEGMENT,
};

#define FIELD(name, member)                     \
    {                                           \
        name, offsetof(struct kl_still, member) \
    }

static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD("ns", ns),
    FIELD("live", ledger.live_bytes),
    FIELD("rounding", ledger.rounding_bytes),
    FIELD("pending", ledger.pending_bytes),
    FIELD("stranded", ledger.stranded_bytes),
    FIELD("reusable", ledger.reusable_bytes),
    FIELD("graph_pools", ledger.private_bytes),
    FIELD("libraries", library_bytes),
    FIELD("reserved", most_reserved_bytes),
    FIELD("least_live", least_live_bytes),
};

static void put_stills(yajl_gen json, const struct kl_reel *reel, size_t field_count)
{
    kl_json_number(json, "frame_ns", (double)reel->frame_ns);
    for (size_t field = 0; field < field_count; field++) {
        kl_json_begin_array(json, fields[field].name);
        for (size_t index = 0; index < reel->stills.count; index++) {
            uint64_t value = 0;
            memcpy(&value, (const char *)&reel->stills.item[index] + fields[field].offset,
                   sizeof value);
            kl_json_number(json, NULL,
                           reel->stills.item[index].is_known || !field ? (double)value : NAN);
        }
        yajl_gen_array_close(json);
    }
}

static double bytes_of(const struct kl_still *still, size_t line)
{
    return line < still->line_count && still->is_known ? fmax(still->line_bytes[line], 0) : 0;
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

static void put_lines(yajl_gen json, struct kl_study *study, const struct kl_film *film)
{
    struct kl_arena *arena = study->sites.arena;
    const struct kl_reel *chart = &film->chart;
    struct ranked_line *ranked = kl_arena_new(arena, film->lines.count * sizeof *ranked);
    kl_json_begin_array(json, "lines");
    for (size_t line = 0; line < film->lines.count; line++) {
        const struct kl_film_line *held = kl_table_at(&film->lines, line);
        struct kl_site site = kl_site_of(&study->sites, held->stack);
        kl_json_text(json, NULL, kl_clip(arena, kl_where(arena, &site.place), NAME_COLUMNS));
        ranked[line].index = line;
        for (size_t index = 0; index < chart->stills.count; index++)
            ranked[line].most_bytes =
                fmax(ranked[line].most_bytes, bytes_of(&chart->stills.item[index], line));
    }
    yajl_gen_array_close(json);
    kl_sort(ranked, film->lines.count, sizeof *ranked, largest_first);
    kl_json_begin_array(json, "charted");
    for (size_t place = 0;
         place < film->lines.count && place < CHARTED_LINES && ranked[place].most_bytes > 0;
         place++) {
        const struct kl_film_line *held = kl_table_at(&film->lines, ranked[place].index);
        struct kl_site site = kl_site_of(&study->sites, held->stack);
        kl_json_begin_object(json, NULL);
        kl_json_count(json, "line", ranked[place].index);
        kl_json_excerpt(json, "source", &site.place, study->trace->origin_ns);
        kl_json_begin_array(json, "bytes");
        for (size_t index = 0; index < chart->stills.count; index++)
            kl_json_number(json, NULL, bytes_of(&chart->stills.item[index], ranked[place].index));
        yajl_gen_array_close(json);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

/* A segment comes before the block at its start. */
static int by_address(const void *left, const void *right)
{
    const struct kl_extra *one = left;
    const struct kl_extra *other = right;
    int order = KL_DESCENDING(other->address, one->address);
    return order ? order : KL_DESCENDING(one->is_segment, other->is_segment);
}

/* Seven numbers each: the address's step and the size, in units; the kind; the line; and the maps
 * at which it is born, is freed and has died. If there are too many, only the larger blocks go in.
 */
static void put_extras(yajl_gen json, struct kl_study *study, struct kl_film *film)
{
    uint64_t least_bytes = 0;
    uint64_t address = 0;
    for (size_t count = film->extras.count;
         count > film->most_extras && least_bytes < 1ULL << 56;) {
        least_bytes = least_bytes ? 2 * least_bytes : 1024;
        count = 0;
        for (size_t index = 0; index < film->extras.count; index++)
            count += film->extras.item[index].bytes >= least_bytes;
    }
    kl_sort(film->extras.item, film->extras.count, sizeof *film->extras.item, by_address);
    kl_json_count(json, "unit", ADDRESS_UNIT);
    kl_json_count(json, "least_bytes", least_bytes);
    kl_json_begin_array(json, "extras");
    for (size_t index = 0; index < film->extras.count; index++) {
        const struct kl_extra *extra = &film->extras.item[index];
        uint32_t line =
            extra->stack < study->trace->names.capacity ? film->line_of_stack[extra->stack] : 0;
        const uint64_t numbers[] = {
            extra->address / ADDRESS_UNIT - address,
            extra->bytes / ADDRESS_UNIT,
            extra->is_segment ? (extra->is_private ? PRIVATE_SEGMENT : SEGMENT) : BLOCK,
            line ? line - 1 : 0,
            kl_map_from(film, extra->born),
            kl_map_from(film, extra->freed ? extra->freed : extra->died),
            kl_map_from(film, extra->died)};
        if (extra->bytes < least_bytes)
            continue;
        address += numbers[0];
        for (size_t number = 0; number < KL_COUNT(numbers); number++)
            kl_json_count(json, NULL, numbers[number]);
    }
    yajl_gen_array_close(json);
}

static void put_curve(yajl_gen json, const struct kl_whatif *whatif,
                      const struct kl_prediction *prediction, const struct kl_reel *chart)
{
    size_t first = chart->stills.count;
    uint64_t *requests = kl_new(chart->stills.count, sizeof *requests);
    uint64_t *reserved = kl_new(chart->stills.count, sizeof *reserved);
    for (; first && chart->stills.item[first - 1].requests != KL_NO_REQUESTS; first--)
        requests[first - 1] = chart->stills.item[first - 1].requests;
    kl_trace_curve(
        whatif, prediction,
        &(struct kl_curve){chart->stills.count - first, requests + first, reserved + first});
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "conf", kl_conf_name(prediction->text));
    kl_json_count(json, "peak", prediction->outcome.peak_reserved_bytes);
    kl_json_flag(json, "fails", prediction->outcome.fails_anew);
    kl_json_begin_array(json, "reserved");
    for (size_t index = 0; index < chart->stills.count; index++)
        kl_json_number(json, NULL, reserved[index] ? (double)reserved[index] : NAN);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    free(requests);
    free(reserved);
}

/* The best few that may be advised, and that make a difference. */
static void put_curves(yajl_gen json, struct kl_study *study, const struct kl_device_model *device,
                       uint64_t limit_bytes)
{
    struct kl_whatif whatif = {study->model, device, study->sites.arena,
                               .limit_bytes = limit_bytes};
    struct kl_ranking ranking = {0};
    if (!kl_against_replay(study->model, device))
        kl_whatif_begin(&whatif);
    if (whatif.is_trusted)
        ranking = kl_search(&whatif, true);
    kl_json_begin_array(json, "curves");
    uint64_t last_peak = 0;
    for (size_t index = 0, count = 0; index < ranking.count && count < MAX_CURVES; index++) {
        const struct kl_prediction *tried = &ranking.item[index];
        uint64_t peak = tried->outcome.peak_reserved_bytes;
        if (tried->is_recorded || tried->ruled_out || peak == last_peak ||
            peak == whatif.control.peak_reserved_bytes)
            continue;
        put_curve(json, &whatif, tried, &device->cache.film->chart);
        last_peak = peak;
        count++;
    }
    yajl_gen_array_close(json);
}

void kl_json_film(yajl_gen json, struct kl_study *study, const struct kl_device_model *device,
                  uint64_t limit_bytes)
{
    struct kl_film *film = device->cache.film;
    if (study->trace->profile || !film->chart.stills.count) {
        kl_json_null(json, "memory");
        return;
    }
    kl_json_begin_object(json, "memory");
    kl_json_number(json, "start_ns", (double)film->start_ns);
    kl_json_flag(json, "has_segments", !device->cache.reports_only);
    put_stills(json, &film->chart, KL_COUNT(fields));
    put_lines(json, study, film);
    put_curves(json, study, device, limit_bytes);
    kl_json_begin_object(json, "maps");
    put_stills(json, &film->maps, 2);
    put_extras(json, study, film);
    yajl_gen_map_close(json);
    yajl_gen_map_close(json);
}
