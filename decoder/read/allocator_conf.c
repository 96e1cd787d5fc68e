#include "decoder/read/allocator_conf.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "decoder/base/spelling.h"

#define DEFAULT_LARGE_SEGMENT_BYTES (20 * KL_MIB)
#define MAX_MEGABYTES ((uint64_t)1 << 30) /* more changes nothing, and this cannot overflow */

enum {
    SHARED_PARSER_RELEASE = 210, /* the parser was rewritten, and some limits changed */
};

struct parser {
    struct kl_conf *conf;
    struct kl_arena *arena;
    unsigned release;
    KL_LIST(const char *) tokens;
    size_t next;
    const char *key;
    const char *error;
};

unsigned kl_parse_release(const char *version)
{
    char *end = NULL;
    unsigned long major = version ? strtoul(version, &end, 10) : 0;
    if (!major || major > 99 || *end != '.')
        return KL_UNKNOWN_RELEASE;
    unsigned long minor = strtoul(end + 1, NULL, 10);
    return minor < 100 ? (unsigned)(100 * major + minor) : KL_UNKNOWN_RELEASE;
}

struct kl_conf kl_default_conf(void)
{
    return (struct kl_conf){.large_segment_bytes = DEFAULT_LARGE_SEGMENT_BYTES,
                            .max_split_bytes = KL_NO_MAX_SPLIT,
                            .oversize_slack_bytes = DEFAULT_LARGE_SEGMENT_BYTES};
}

/* Spaces are ignored, even inside a word. */
static void tokenize(struct parser *parser, const char *text)
{
    char *word = kl_arena_new(parser->arena, 2 * strlen(text) + 2);
    for (char *end = word;; text++) {
        bool is_mark = !*text || strchr(",:[]", *text);
        if (is_mark && end > word) {
            *KL_PUSH(&parser->tokens) = word;
            word = ++end;
        }
        if (!*text)
            return;
        if (!isspace((unsigned char)*text))
            *end++ = *text;
        if (is_mark) {
            *KL_PUSH(&parser->tokens) = word;
            word = ++end;
        }
    }
}

static const char *peek(const struct parser *parser)
{
    return parser->next < parser->tokens.count ? parser->tokens.item[parser->next] : "";
}

static const char *take(struct parser *parser)
{
    const char *token = peek(parser);
    parser->next++;
    return token;
}

static bool take_if(struct parser *parser, const char *wanted)
{
    bool found = strcmp(peek(parser), wanted) == 0;
    parser->next += found;
    return found;
}

static void reject(struct parser *parser, const char *wanted, const char *found)
{
    if (!parser->error)
        parser->error = kl_format(parser->arena, "%s takes %s, not %s", parser->key, wanted,
                                  *found ? found : "nothing");
}

/* PyTorch reads as far as the digits go, and so takes "128MB" and "1.5". */
static uint64_t take_count(struct parser *parser, const char *wanted)
{
    const char *token = take(parser);
    if (!isdigit((unsigned char)token[*token == '+']))
        reject(parser, wanted, token);
    uint64_t count = strtoull(token, NULL, 10);
    return count < MAX_MEGABYTES ? count : MAX_MEGABYTES;
}

static uint64_t take_megabytes(struct parser *parser, uint64_t least)
{
    const char *token = peek(parser);
    const char *wanted = kl_format(parser->arena, "a number of MiB from %u", (unsigned)least);
    uint64_t count = take_count(parser, wanted);
    if (count < least)
        reject(parser, wanted, token);
    return count * KL_MIB;
}

static uint64_t take_power_of_two(struct parser *parser, bool or_zero)
{
    const char *token = peek(parser);
    uint64_t count = take_count(parser, "a power of two");
    if (count & (count - 1) || (!count && !or_zero))
        reject(parser, "a power of two", token);
    return count;
}

static double take_share(struct parser *parser, bool with_ends)
{
    const char *token = take(parser);
    char *end = NULL;
    double share = strtod(token, &end);
    if (end == token || !(with_ends ? share >= 0 && share <= 1 : share > 0 && share < 1))
        reject(parser, "a number between 0 and 1", token);
    return share;
}

static bool take_flag(struct parser *parser)
{
    const char *token = take(parser);
    if (strcmp(token, "True") != 0 && strcmp(token, "False") != 0)
        reject(parser, "True or False, with a capital", token);
    return *token == 'T';
}

static uint64_t least_oversize_megabytes(const struct parser *parser)
{
    return parser->conf->large_segment_bytes / KL_MIB + (parser->release < SHARED_PARSER_RELEASE);
}

static void read_large_segment(struct parser *parser)
{
    parser->conf->large_segment_bytes = take_megabytes(parser, KL_OWN_SEGMENT_BYTES / KL_MIB + 1);
}

static void read_max_split(struct parser *parser)
{
    parser->conf->max_split_bytes = take_megabytes(parser, least_oversize_megabytes(parser));
}

static void read_slack(struct parser *parser)
{
    parser->conf->oversize_slack_bytes = take_megabytes(parser, least_oversize_megabytes(parser));
    parser->conf->sets_slack = true;
}

static void fill_divisions(struct kl_conf *conf, size_t from, size_t to, uint64_t divisions)
{
    for (size_t range = from; range < to; range++)
        conf->divisions[range] = divisions;
}

static void read_divisions(struct parser *parser)
{
    struct kl_conf *conf = parser->conf;
    if (!take_if(parser, "[")) {
        fill_divisions(conf, 0, KL_DIVISION_RANGES, take_power_of_two(parser, false));
        return;
    }
    size_t last = 0;
    for (bool first = true; !parser->error && !take_if(parser, "]"); take_if(parser, ",")) {
        bool is_rest = take_if(parser, ">");
        uint64_t megabytes = is_rest ? 1 : take_power_of_two(parser, false);
        if (!take_if(parser, ":"))
            reject(parser, "a list such as [256:1,1024:2,>:4]", peek(parser));
        uint64_t divisions = take_power_of_two(parser, true);
        if (parser->error)
            return;
        if (is_rest) {
            fill_divisions(conf, last + (parser->release >= SHARED_PARSER_RELEASE),
                           KL_DIVISION_RANGES, divisions);
            continue;
        }
        last = (size_t)__builtin_ctzll(megabytes);
        last = last < KL_DIVISION_RANGES ? last : KL_DIVISION_RANGES - 1;
        fill_divisions(conf, first ? 0 : last, last + 1, divisions);
        first = false;
    }
}

static void read_threshold(struct parser *parser)
{
    parser->conf->collection_threshold = take_share(parser, false);
}

static void read_fraction(struct parser *parser)
{
    parser->conf->memory_fraction = take_share(parser, true);
}

static void read_expandable(struct parser *parser)
{
    parser->conf->expandable = take_flag(parser);
}

static void read_backend(struct parser *parser)
{
    const char *token = take(parser);
    parser->conf->async_backend = strcmp(token, "cudaMallocAsync") == 0;
    if (!parser->conf->async_backend && strcmp(token, "native") != 0)
        reject(parser, "native or cudaMallocAsync", token);
}

static void skip_value(struct parser *parser)
{
    if (!take_if(parser, "[")) {
        take(parser);
        return;
    }
    while (*peek(parser) && strcmp(take(parser), "]") != 0)
        continue;
}

static void read_idle_flag(struct parser *parser)
{
    take_flag(parser);
    parser->conf->idle_key = parser->key;
}

static void read_idle_count(struct parser *parser)
{
    take_count(parser, "a number");
    parser->conf->idle_key = parser->key;
}

static void read_unmodelled_flag(struct parser *parser)
{
    if (take_flag(parser))
        parser->conf->unmodelled_key = parser->key;
}

static void read_unmodelled(struct parser *parser)
{
    skip_value(parser);
    parser->conf->unmodelled_key = parser->key;
}

static const struct key {
    const char *name;
    unsigned since;
    void (*read)(struct parser *parser);
} keys[] = {
    {"expandable_segments", 201, read_expandable},
    {"max_split_size_mb", 0, read_max_split},
    {"max_non_split_rounding_mb", 206, read_slack},
    {"roundup_power2_divisions", 0, read_divisions},
    {"garbage_collection_threshold", 0, read_threshold},
    {"large_segment_size_mb", 211, read_large_segment},
    {"per_process_memory_fraction", 210, read_fraction},
    {"backend", 0, read_backend},
    {"release_lock_on_cudamalloc", 0, read_idle_flag},
    {"release_lock_on_hipmalloc", 0, read_idle_flag},
    {"pinned_use_cuda_host_register", 0, read_idle_flag},
    {"pinned_use_hip_host_register", 0, read_idle_flag},
    {"pinned_num_register_threads", 0, read_idle_count},
    {"pinned_use_background_threads", 206, read_idle_flag},
    {"pinned_reserve_segment_size_mb", 210, read_idle_count},
    {"pinned_free_catch_all", 212, read_idle_flag},
    {"pinned_max_cached_size_mb", 213, read_idle_count},
    {"pinned_max_round_threshold_mb", 213, read_idle_count},
    {"graph_capture_record_stream_reuse", 209, read_unmodelled_flag},
    {"throw_on_cudamalloc_oom", 212, read_unmodelled_flag},
    {"expandable_segments_reserve", 215, read_unmodelled},
    {"expandable_segments_reserve_by_class", 215, read_unmodelled},
};

static const struct key *find_key(const char *name)
{
    for (size_t index = 0; index < KL_COUNT(keys); index++) {
        if (strcmp(keys[index].name, name) == 0)
            return &keys[index];
    }
    return NULL;
}

static const char *explain_unknown(struct kl_arena *arena, const char *word)
{
    const char *name = kl_format(arena, "%.*s", (int)strcspn(word, "="), word);
    const struct key *nearest = NULL;
    size_t least = SIZE_MAX;
    if (find_key(name))
        return kl_format(arena, "%s needs a colon before its value, not an equals sign", name);
    for (size_t index = 0; index < KL_COUNT(keys); index++) {
        size_t distance = kl_edit_distance(name, keys[index].name);
        if (distance < least && 2 * distance <= strlen(keys[index].name)) {
            nearest = &keys[index];
            least = distance;
        }
    }
    if (nearest)
        return kl_format(arena, "PyTorch has no setting %s; did you mean %s?", name, nearest->name);
    return kl_format(arena,
                     "PyTorch has no setting %s; it has expandable_segments, max_split_size_mb, "
                     "roundup_power2_divisions, garbage_collection_threshold and others",
                     name);
}

static void read_setting(struct parser *parser, bool trusted)
{
    const char *name = take(parser);
    const struct key *key = find_key(name);
    struct kl_arena *arena = parser->arena;
    parser->key = key ? key->name : name;
    if (!key && !trusted)
        parser->error = explain_unknown(arena, name);
    else if (!trusted && parser->release < key->since)
        parser->error = kl_format(arena, "%s needs PyTorch %u.%u, and this job ran on %u.%u", name,
                                  key->since / 100, key->since % 100, parser->release / 100,
                                  parser->release % 100);
    else if (!take_if(parser, ":"))
        parser->error = kl_format(arena, "%s needs a colon and a value", name);
    else
        (key ? key->read : read_unmodelled)(parser);
    if (!parser->error && *peek(parser) && !take_if(parser, ","))
        parser->error =
            kl_format(arena, "a comma must follow the value of %s, not %s", name, peek(parser));
}

/* The other sizes are checked against large_segment_size_mb, wherever in the text that is. */
static void read_large_segment_first(struct parser *parser)
{
    parser->key = "large_segment_size_mb";
    while (parser->next < parser->tokens.count) {
        if (strcmp(take(parser), parser->key) == 0 && take_if(parser, ":"))
            read_large_segment(parser);
    }
    parser->next = 0;
    if (parser->release >= find_key(parser->key)->since)
        parser->conf->oversize_slack_bytes = parser->conf->large_segment_bytes;
}

const char *kl_conf_apply(struct kl_conf *conf, const char *text, unsigned release, bool trusted,
                          struct kl_arena *arena)
{
    struct kl_conf next = {
        .large_segment_bytes = conf->large_segment_bytes,
        .max_split_bytes = KL_NO_MAX_SPLIT,
        .oversize_slack_bytes = conf->oversize_slack_bytes,
        .memory_fraction = conf->memory_fraction,
        .expandable = conf->expandable,
    };
    struct parser parser = {&next, arena, release ? release : KL_NEWEST_RELEASE, {0}, 0, "", NULL};
    tokenize(&parser, text);
    read_large_segment_first(&parser);
    while (!parser.error && *peek(&parser))
        read_setting(&parser, trusted);
    free((void *)parser.tokens.item);
    if (!parser.error)
        *conf = next;
    return parser.error;
}
