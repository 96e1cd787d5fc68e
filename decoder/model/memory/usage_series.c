#include "decoder/model/memory/usage_series.h"

#include <stdlib.h>

#include "decoder/base/units.h"

enum {
    MAX_LINES = 2048, /* later lines count as the unknown line */
    FIRST_POINT_NS = 1000,
};

struct kl_usage_series *kl_usage_new(struct kl_sites *sites, size_t most_lifetimes)
{
    struct kl_usage_series *series = kl_new(1, sizeof *series);
    series->sites = sites;
    series->most_lifetimes = most_lifetimes;
    series->lines = KL_TABLE_OF(struct kl_usage_line);
    series->line_of_stack = kl_new(sites->trace->names.capacity + 1, sizeof *series->line_of_stack);
    series->chart.point_ns = series->maps.point_ns = FIRST_POINT_NS;
    series->now = (struct kl_usage_point){.is_known = true};
    kl_table_get(&series->lines, 0);
    return series;
}

void kl_usage_free(struct kl_usage_series *series)
{
    if (!series)
        return;
    for (size_t index = 0; index < series->chart.points.count; index++)
        free(series->chart.points.item[index].line_bytes);
    free(series->chart.points.item);
    free(series->maps.points.item);
    free(series->lifetimes.item);
    free(series->open_lifetimes.item);
    free(series->line_of_stack);
    kl_table_free(&series->lines);
    free(series);
}

static struct kl_usage_point *open_point(const struct kl_usage_points *sampled)
{
    return &sampled->points.item[sampled->points.count - 1];
}

static bool is_fuller(const struct kl_usage_point *one, const struct kl_usage_point *other)
{
    return one->is_known &&
           (!other->is_known || one->usage.live_bytes + one->library_bytes >
                                    other->usage.live_bytes + other->library_bytes);
}

/* Merges in a later interval. Returns whether the point now shows that interval's moment. */
static bool absorb(struct kl_usage_point *into, const struct kl_usage_point *later)
{
    struct kl_usage_point earlier = *into;
    bool is_replaced = is_fuller(later, into);
    if (is_replaced)
        *into = *later;
    if (earlier.is_known && later->is_known) {
        const struct kl_usage_point *other = is_replaced ? &earlier : later;
        if (other->most_reserved_bytes > into->most_reserved_bytes)
            into->most_reserved_bytes = other->most_reserved_bytes;
        if (other->least_live_bytes < into->least_live_bytes)
            into->least_live_bytes = other->least_live_bytes;
    }
    into->requests = later->requests;
    return is_replaced;
}

/* Every point must be closed. */
static void halve(struct kl_usage_points *sampled)
{
    struct kl_usage_point *point = sampled->points.item;
    for (size_t index = 0; index < sampled->points.count; index += 2) {
        point[index / 2] = point[index];
        float *earlier_lines = point[index].line_bytes;
        if (index + 1 < sampled->points.count)
            free(absorb(&point[index / 2], &point[index + 1]) ? earlier_lines
                                                              : point[index + 1].line_bytes);
    }
    sampled->points.count = (sampled->points.count + 1) / 2;
    sampled->point_ns *= 2;
}

size_t kl_map_from(const struct kl_usage_series *series, uint64_t ordinal)
{
    size_t low = 0;
    for (size_t high = series->maps.points.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (series->maps.points.item[middle].ordinal < ordinal)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_unseen_lifetimes(struct kl_usage_series *series)
{
    size_t kept = 0;
    for (size_t index = 0; index < series->lifetimes.count; index++) {
        const struct kl_block_lifetime *lifetime = &series->lifetimes.item[index];
        size_t first = kl_map_from(series, lifetime->born);
        if (first < series->maps.points.count &&
            series->maps.points.item[first].ordinal < lifetime->died)
            series->lifetimes.item[kept++] = *lifetime;
    }
    series->lifetimes.count = kept;
}

static void close_map(struct kl_usage_series *series)
{
    for (size_t index = 0; index < series->open_lifetimes.count; index++)
        *KL_PUSH(&series->lifetimes) = series->open_lifetimes.item[index];
    series->open_lifetimes.count = 0;
    if (series->lifetimes.count > series->most_lifetimes)
        drop_unseen_lifetimes(series);
    while (series->lifetimes.count > series->most_lifetimes / 4 * 3 &&
           series->maps.points.count > 1) {
        halve(&series->maps);
        drop_unseen_lifetimes(series);
    }
}

static void close_chart(struct kl_usage_series *series)
{
    struct kl_usage_point *point = open_point(&series->chart);
    free(point->line_bytes);
    point->line_count = series->lines.count;
    point->line_bytes = kl_new(point->line_count, sizeof *point->line_bytes);
    for (size_t index = 0; index < point->line_count; index++) {
        const struct kl_usage_line *line = kl_table_at(&series->lines, index);
        point->line_bytes[index] =
            (float)(line->mark == series->marks ? line->marked_bytes : line->bytes);
    }
}

/* Each new point starts as the current state. Halving waits for an even count, so that the open
 * point is never one that was closed. */
static void advance_points(struct kl_usage_series *series, struct kl_usage_points *sampled,
                           int64_t ns)
{
    bool is_chart = sampled == &series->chart;
    while (series->start_ns + (int64_t)sampled->points.count * sampled->point_ns <= ns) {
        if (sampled->points.count)
            (is_chart ? close_chart : close_map)(series);
        if (sampled->points.count == KL_USAGE_POINTS)
            halve(sampled);
        int64_t edge_ns = series->start_ns + (int64_t)sampled->points.count * sampled->point_ns;
        if (edge_ns > ns)
            return; /* the maps were thinned, and their last one goes on */
        *KL_PUSH(&sampled->points) = series->now;
        open_point(sampled)->ns = edge_ns;
        series->marks += is_chart;
    }
}

void kl_usage_advance(struct kl_usage_series *series, int64_t ns)
{
    if (!series->chart.points.count)
        series->start_ns = series->next_edge_ns = ns;
    if (ns >= series->next_edge_ns) {
        advance_points(series, &series->chart, ns);
        advance_points(series, &series->maps, ns);
        series->next_edge_ns =
            series->start_ns + (int64_t)series->chart.points.count * series->chart.point_ns;
    }
    series->now.ns = ns;
}

void kl_usage_record(struct kl_usage_series *series, const struct kl_cache *cache,
                     uint64_t held_bytes, uint64_t requests)
{
    uint64_t reserved = cache->usage.reserved_bytes;
    series->now = (struct kl_usage_point){
        .ordinal = cache->ordinal,
        .ns = series->now.ns,
        .is_known = cache->valid,
        .usage = cache->usage,
        .library_bytes = held_bytes > reserved ? held_bytes - reserved : 0,
        .most_reserved_bytes = reserved,
        .least_live_bytes = cache->usage.live_bytes,
        .requests = requests,
    };
    if (!series->chart.points.count)
        return;
    series->marks += absorb(open_point(&series->chart), &series->now);
    if (absorb(open_point(&series->maps), &series->now))
        series->open_lifetimes.count = 0;
}

static struct kl_usage_line *line_of(struct kl_usage_series *series, uint32_t stack)
{
    uint32_t *known =
        &series->line_of_stack[stack < series->sites->trace->names.capacity ? stack : 0];
    if (!*known) {
        uint64_t key = kl_site_of(series->sites, stack).key;
        struct kl_usage_line *line = kl_table_find(&series->lines, key);
        line =
            line ? line : kl_table_get(&series->lines, series->lines.count < MAX_LINES ? key : 0);
        line->stack = line->key ? stack : 0;
        *known = (uint32_t)(line - (struct kl_usage_line *)series->lines.entries) + 1;
    }
    return kl_table_at(&series->lines, *known - 1);
}

static void set_bytes(const struct kl_usage_series *series, struct kl_usage_line *line,
                      int64_t bytes)
{
    if (line->mark != series->marks)
        line->marked_bytes = line->bytes;
    line->mark = series->marks;
    line->bytes = bytes;
}

void kl_usage_change(struct kl_usage_series *series, uint32_t stack, int64_t bytes)
{
    struct kl_usage_line *line = line_of(series, stack);
    set_bytes(series, line, (int64_t)((uint64_t)line->bytes + (uint64_t)bytes));
}

void kl_usage_add_lifetime(struct kl_usage_series *series, struct kl_block_lifetime lifetime)
{
    size_t count = series->maps.points.count;
    if (count > 1 && lifetime.born <= series->maps.points.item[count - 2].ordinal)
        *KL_PUSH(&series->lifetimes) = lifetime;
    else if (count && lifetime.born <= open_point(&series->maps)->ordinal)
        *KL_PUSH(&series->open_lifetimes) = lifetime;
}

void kl_usage_add_role(struct kl_usage_series *series, uint64_t born, uint64_t freed,
                       enum kl_memory_role role, uint64_t bytes)
{
    struct kl_usage_point *first = series->chart.points.item;
    for (size_t index = series->chart.points.count; index-- && first[index].ordinal >= born;)
        first[index].role_bytes[role] += first[index].ordinal < freed ? (float)bytes : 0;
}

void kl_usage_restart(struct kl_usage_series *series)
{
    for (size_t index = 0; index < series->lines.count; index++)
        set_bytes(series, kl_table_at(&series->lines, index), 0);
    for (size_t index = 0; index < series->chart.points.count; index++)
        series->chart.points.item[index].requests = KL_NO_REQUESTS;
    series->now.requests = KL_NO_REQUESTS;
}

void kl_usage_finish(struct kl_usage_series *series)
{
    if (!series->chart.points.count)
        return;
    close_chart(series);
    close_map(series);
    drop_unseen_lifetimes(series);
}
