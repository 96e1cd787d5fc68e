#include "decoder/model/memory/usage_series.h"

#include <stdlib.h>

#include "decoder/base/units.h"

enum {
    MAX_LINES = 2048, /* later ones are put with the unknown */
    FIRST_FRAME_NS = 1000,
};

struct kl_film *kl_film_new(struct kl_sites *sites, size_t most_extras)
{
    struct kl_film *film = kl_new(1, sizeof *film);
    film->sites = sites;
    film->most_extras = most_extras;
    film->lines = KL_TABLE_OF(struct kl_film_line);
    film->line_of_stack = kl_new(sites->trace->names.capacity + 1, sizeof *film->line_of_stack);
    film->chart.frame_ns = film->maps.frame_ns = FIRST_FRAME_NS;
    film->now = (struct kl_still){.is_known = true};
    kl_table_get(&film->lines, 0);
    return film;
}

void kl_film_free(struct kl_film *film)
{
    if (!film)
        return;
    for (size_t index = 0; index < film->chart.stills.count; index++)
        free(film->chart.stills.item[index].line_bytes);
    free(film->chart.stills.item);
    free(film->maps.stills.item);
    free(film->extras.item);
    free(film->open_extras.item);
    free(film->line_of_stack);
    kl_table_free(&film->lines);
    free(film);
}

static struct kl_still *open_still(const struct kl_reel *reel)
{
    return &reel->stills.item[reel->stills.count - 1];
}

static bool is_fuller(const struct kl_still *one, const struct kl_still *other)
{
    return one->is_known &&
           (!other->is_known || one->ledger.live_bytes + one->library_bytes >
                                    other->ledger.live_bytes + other->library_bytes);
}

/* Takes in a later stretch. Returns whether its moment is now the frame's. */
static bool absorb(struct kl_still *into, const struct kl_still *later)
{
    struct kl_still earlier = *into;
    bool is_replaced = is_fuller(later, into);
    if (is_replaced)
        *into = *later;
    if (earlier.is_known && later->is_known) {
        const struct kl_still *other = is_replaced ? &earlier : later;
        if (other->most_reserved_bytes > into->most_reserved_bytes)
            into->most_reserved_bytes = other->most_reserved_bytes;
        if (other->least_live_bytes < into->least_live_bytes)
            into->least_live_bytes = other->least_live_bytes;
    }
    into->requests = later->requests;
    return is_replaced;
}

/* Every frame must be closed. */
static void halve(struct kl_reel *reel)
{
    struct kl_still *still = reel->stills.item;
    for (size_t index = 0; index < reel->stills.count; index += 2) {
        still[index / 2] = still[index];
        float *earlier_lines = still[index].line_bytes;
        if (index + 1 < reel->stills.count)
            free(absorb(&still[index / 2], &still[index + 1]) ? earlier_lines
                                                              : still[index + 1].line_bytes);
    }
    reel->stills.count = (reel->stills.count + 1) / 2;
    reel->frame_ns *= 2;
}

size_t kl_map_from(const struct kl_film *film, uint64_t ordinal)
{
    size_t low = 0;
    for (size_t high = film->maps.stills.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (film->maps.stills.item[middle].ordinal < ordinal)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_unseen_extras(struct kl_film *film)
{
    size_t kept = 0;
    for (size_t index = 0; index < film->extras.count; index++) {
        const struct kl_extra *extra = &film->extras.item[index];
        size_t first = kl_map_from(film, extra->born);
        if (first < film->maps.stills.count && film->maps.stills.item[first].ordinal < extra->died)
            film->extras.item[kept++] = *extra;
    }
    film->extras.count = kept;
}

static void close_map(struct kl_film *film)
{
    for (size_t index = 0; index < film->open_extras.count; index++)
        *KL_PUSH(&film->extras) = film->open_extras.item[index];
    film->open_extras.count = 0;
    if (film->extras.count > film->most_extras)
        drop_unseen_extras(film);
    while (film->extras.count > film->most_extras / 4 * 3 && film->maps.stills.count > 1) {
        halve(&film->maps);
        drop_unseen_extras(film);
    }
}

static void close_chart(struct kl_film *film)
{
    struct kl_still *still = open_still(&film->chart);
    free(still->line_bytes);
    still->line_count = film->lines.count;
    still->line_bytes = kl_new(still->line_count, sizeof *still->line_bytes);
    for (size_t index = 0; index < still->line_count; index++) {
        const struct kl_film_line *line = kl_table_at(&film->lines, index);
        still->line_bytes[index] =
            (float)(line->mark == film->marks ? line->marked_bytes : line->bytes);
    }
}

/* Each new frame starts as the state that it finds. Halving waits for an even count, so that the
 * open frame is never one that was closed. */
static void wind(struct kl_film *film, struct kl_reel *reel, int64_t ns)
{
    bool is_chart = reel == &film->chart;
    while (film->start_ns + (int64_t)reel->stills.count * reel->frame_ns <= ns) {
        if (reel->stills.count)
            (is_chart ? close_chart : close_map)(film);
        if (reel->stills.count == KL_FILM_FRAMES)
            halve(reel);
        int64_t edge_ns = film->start_ns + (int64_t)reel->stills.count * reel->frame_ns;
        if (edge_ns > ns)
            return; /* the maps were thinned, and their last one goes on */
        *KL_PUSH(&reel->stills) = film->now;
        open_still(reel)->ns = edge_ns;
        film->marks += is_chart;
    }
}

void kl_film_advance(struct kl_film *film, int64_t ns)
{
    if (!film->chart.stills.count)
        film->start_ns = film->next_edge_ns = ns;
    if (ns >= film->next_edge_ns) {
        wind(film, &film->chart, ns);
        wind(film, &film->maps, ns);
        film->next_edge_ns =
            film->start_ns + (int64_t)film->chart.stills.count * film->chart.frame_ns;
    }
    film->now.ns = ns;
}

void kl_film_look(struct kl_film *film, const struct kl_cache *cache, uint64_t held_bytes,
                  uint64_t requests)
{
    uint64_t reserved = cache->ledger.reserved_bytes;
    film->now = (struct kl_still){
        .ordinal = cache->ordinal,
        .ns = film->now.ns,
        .is_known = cache->valid,
        .ledger = cache->ledger,
        .library_bytes = held_bytes > reserved ? held_bytes - reserved : 0,
        .most_reserved_bytes = reserved,
        .least_live_bytes = cache->ledger.live_bytes,
        .requests = requests,
    };
    if (!film->chart.stills.count)
        return;
    film->marks += absorb(open_still(&film->chart), &film->now);
    if (absorb(open_still(&film->maps), &film->now))
        film->open_extras.count = 0;
}

static struct kl_film_line *line_of(struct kl_film *film, uint32_t stack)
{
    uint32_t *known = &film->line_of_stack[stack < film->sites->trace->names.capacity ? stack : 0];
    if (!*known) {
        uint64_t key = kl_site_of(film->sites, stack).key;
        struct kl_film_line *line = kl_table_find(&film->lines, key);
        line = line ? line : kl_table_get(&film->lines, film->lines.count < MAX_LINES ? key : 0);
        line->stack = line->key ? stack : 0;
        *known = (uint32_t)(line - (struct kl_film_line *)film->lines.entries) + 1;
    }
    return kl_table_at(&film->lines, *known - 1);
}

static void set_bytes(const struct kl_film *film, struct kl_film_line *line, int64_t bytes)
{
    if (line->mark != film->marks)
        line->marked_bytes = line->bytes;
    line->mark = film->marks;
    line->bytes = bytes;
}

void kl_film_change(struct kl_film *film, uint32_t stack, int64_t bytes)
{
    struct kl_film_line *line = line_of(film, stack);
    set_bytes(film, line, (int64_t)((uint64_t)line->bytes + (uint64_t)bytes));
}

void kl_film_ends(struct kl_film *film, struct kl_extra extra)
{
    size_t count = film->maps.stills.count;
    if (count > 1 && extra.born <= film->maps.stills.item[count - 2].ordinal)
        *KL_PUSH(&film->extras) = extra;
    else if (count && extra.born <= open_still(&film->maps)->ordinal)
        *KL_PUSH(&film->open_extras) = extra;
}

void kl_film_restart(struct kl_film *film)
{
    for (size_t index = 0; index < film->lines.count; index++)
        set_bytes(film, kl_table_at(&film->lines, index), 0);
    for (size_t index = 0; index < film->chart.stills.count; index++)
        film->chart.stills.item[index].requests = KL_NO_REQUESTS;
    film->now.requests = KL_NO_REQUESTS;
}

void kl_film_finish(struct kl_film *film)
{
    if (!film->chart.stills.count)
        return;
    close_chart(film);
    close_map(film);
    drop_unseen_extras(film);
}
