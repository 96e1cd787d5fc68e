#include "decoder/read/kineto/chrome_json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>
#include <zlib.h>

#include "decoder/read/trace.h"

#define EVENTS_KEY "traceEvents"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define MAX_BYTES ((uint64_t)64 << 30)

enum {
    MAX_IDLE_BYTES = 16 << 20, /* the parser keeps a whole token, and reads it again and again */
    BUFFER_BYTES = 1 << 18,
    MAX_TEXT_BYTES = 1 << 16,
    MAX_DEPTH = 256,
    NO_KEY = KL_CHROME_KEYS,
    ARGUMENTS,
};

struct parser {
    yajl_handle handle;
    kl_chrome_taker *take;
    void *context;
    struct kl_chrome_outcome outcome;
    uint64_t idle_bytes; /* since the last event */
    unsigned depth;
    unsigned object_depth; /* at which the members of the wanted objects are; 0 if there are none */
    unsigned key;
    unsigned argument_key;
    struct kl_chrome_object object;
};

// clang-format off
#define KEY(text) {text, sizeof(text) - 1}
static const struct {
    const char *text;
    size_t length;
} keys[KL_CHROME_KEYS] = {
    KEY("ph"), KEY("cat"), KEY("name"), KEY("pid"), KEY("tid"), KEY("ts"), KEY("dur"), KEY("id"),
    KEY("numSms"), KEY("totalGlobalMem"), KEY("rank"),
    KEY("correlation"), KEY("device"), KEY("stream"), KEY("bytes"), KEY("registers per thread"),
    KEY("Sequence number"), KEY("Fwd thread id"), KEY("Call stack"), KEY("grid"), KEY("block"),
    KEY("Input type"), KEY("Concrete Inputs"), KEY("Input Strides"), KEY("Input Dims"),
    KEY("Input dims"),
};
// clang-format on

static inline bool is(const unsigned char *text, size_t length, const char *word)
{
    return length == strlen(word) && memcmp(text, word, length) == 0;
}

static inline unsigned key_among(unsigned first, unsigned end, const unsigned char *text,
                                 size_t length)
{
    for (unsigned key = first; key < end; key++) {
        if (keys[key].length == length && (unsigned char)keys[key].text[0] == text[0] &&
            memcmp(keys[key].text, text, length) == 0)
            return key;
    }
    return NO_KEY;
}

static void enter_section(struct parser *parser, const unsigned char *text, size_t length)
{
    parser->object_depth = 0;
    if (is(text, length, EVENTS_KEY) || is(text, length, "deviceProperties")) {
        parser->object.kind = *text == 't' ? KL_CHROME_EVENT : KL_CHROME_GPU;
        parser->outcome.has_events |= *text == 't';
        parser->object_depth = 3;
    } else if (is(text, length, "distributedInfo")) {
        parser->object.kind = KL_CHROME_JOB;
        parser->object_depth = 2;
    }
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct parser *parser = context;
    if (parser->depth == parser->object_depth)
        parser->key = is(text, length, "args")
                          ? ARGUMENTS
                          : key_among(0, KL_CHROME_FIRST_ARGUMENT, text, length);
    else if (parser->depth == 1)
        enter_section(parser, text, length);
    else if (parser->depth == parser->object_depth + 1 && parser->key == ARGUMENTS)
        parser->argument_key = key_among(KL_CHROME_FIRST_ARGUMENT, KL_CHROME_KEYS, text, length);
    return 1;
}

static int on_number(void *context, const char *text, size_t length)
{
    struct parser *parser = context;
    struct kl_chrome_object *object = &parser->object;
    unsigned within = parser->depth - parser->object_depth;
    unsigned key =
        within == 0 ? parser->key : (parser->key == ARGUMENTS ? parser->argument_key : NO_KEY);
    if (!parser->object_depth || within > 3 || key >= KL_CHROME_KEYS)
        return 1;
    size_t at = within >= 2 && object->present >> key & 1 ? object->text[key].count : 0;
    if (at + length > MAX_TEXT_BYTES)
        length = at < MAX_TEXT_BYTES ? MAX_TEXT_BYTES - at : 0;
    if (at + length + 2 > object->text[key].capacity)
        object->text[key].item =
            kl_grow(object->text[key].item, &object->text[key].capacity, at + length + 2, 1);
    memcpy(object->text[key].item + at, text, length);
    at += length;
    if (within >= 2 && at < MAX_TEXT_BYTES)
        object->text[key].item[at++] = within == 2 ? ',' : ' ';
    object->text[key].item[at] = '\0';
    object->text[key].count = at;
    object->present |= 1U << key;
    return 1;
}

static int on_string(void *context, const unsigned char *text, size_t length)
{
    return on_number(context, (const char *)text, length);
}

static int may_go_deeper(struct parser *parser)
{
    if (parser->depth >= MAX_DEPTH)
        parser->outcome.exceeded_limit =
            "is nested more than 256 levels deep, so it is not a valid profile";
    return !parser->outcome.exceeded_limit;
}

static int on_object(void *context)
{
    struct parser *parser = context;
    if (++parser->depth == parser->object_depth) {
        parser->object.present = 0;
        parser->key = NO_KEY;
        parser->argument_key = NO_KEY;
    }
    return may_go_deeper(parser);
}

static int on_object_end(void *context)
{
    struct parser *parser = context;
    if (parser->depth-- != parser->object_depth)
        return 1;
    parser->take(parser->context, &parser->object);
    if (parser->object.present >> KL_CHROME_START & 1)
        parser->idle_bytes = 0;
    return 1;
}

/* The oldest traces are a bare list of events. */
static int on_array(void *context)
{
    struct parser *parser = context;
    if (parser->depth == 0) {
        parser->object.kind = KL_CHROME_EVENT;
        parser->object_depth = 2;
        parser->outcome.has_events = true;
    }
    parser->depth++;
    return may_go_deeper(parser);
}

static int on_array_end(void *context)
{
    struct parser *parser = context;
    return --parser->depth == parser->object_depth + 2 ? on_number(parser, "", 0) : 1;
}

static void start(struct parser *parser, const char *prefix)
{
    static const yajl_callbacks callbacks = {
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_object,
        .yajl_map_key = on_key,
        .yajl_end_map = on_object_end,
        .yajl_start_array = on_array,
        .yajl_end_array = on_array_end,
    };
    if (parser->handle)
        yajl_free(parser->handle);
    parser->depth = 0;
    parser->object_depth = 0;
    parser->handle = yajl_alloc(&callbacks, NULL, parser);
    yajl_config(parser->handle, yajl_dont_validate_strings, 1);
    yajl_config(parser->handle, yajl_allow_trailing_garbage, 1);
    yajl_parse(parser->handle, (const unsigned char *)prefix, strlen(prefix));
}

/* Where `}, {` has its second brace; or `end`. `seen` carries the match from buffer to buffer. */
static size_t next_event(const unsigned char *bytes, size_t at, size_t end, unsigned *seen)
{
    for (; at < end; at++) {
        if (bytes[at] == '{' && *seen == 2)
            return at;
        if (!isspace(bytes[at]))
            *seen = bytes[at] == '}' ? 1 : (bytes[at] == ',' && *seen == 1) * 2;
    }
    return end;
}

/* Kineto has written `inf`, and names with bare quotes. Such a fault loses only the event that it
 * is in. Returns whether the parser is still looking for the next event. */
static bool feed(struct parser *parser, const unsigned char *bytes, size_t count, bool is_lost,
                 unsigned *seen)
{
    for (size_t at = 0; at < count && !parser->outcome.exceeded_limit;) {
        if (is_lost && (at = next_event(bytes, at, count, seen)) == count)
            break;
        if (is_lost)
            start(parser, "{\"" EVENTS_KEY "\":[");
        if (yajl_parse(parser->handle, bytes + at, count - at) == yajl_status_ok)
            return false;
        size_t used = yajl_get_bytes_consumed(parser->handle);
        at += used > 1 ? used - 1 : 1;
        parser->outcome.faults++;
        is_lost = true;
        *seen = 0;
    }
    return is_lost;
}

struct kl_chrome_outcome kl_chrome_read(const char *path, kl_chrome_taker *take, void *context)
{
    struct parser parser = {.take = take, .context = context};
    unsigned char *bytes = kl_new(BUFFER_BYTES, 1);
    gzFile file = gzopen(path, "rbe");
    bool is_lost = false;
    unsigned seen = 0;
    start(&parser, "");
    int count = 0;
    for (uint64_t done = 0;
         file && !parser.outcome.exceeded_limit && (count = gzread(file, bytes, BUFFER_BYTES)) > 0;
         done += (uint64_t)count) {
        size_t mark = !done && count >= 3 && memcmp(bytes, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
        is_lost = feed(&parser, bytes + mark, (size_t)count - mark, is_lost, &seen);
        parser.idle_bytes += (uint64_t)count;
        if (parser.idle_bytes > MAX_IDLE_BYTES)
            parser.outcome.exceeded_limit =
                "has 16 MiB in a row with no event, so it is not a valid profile";
        if (done > MAX_BYTES)
            parser.outcome.exceeded_limit = "is over 64 GiB unpacked, the most that is read";
    }
    parser.outcome.is_cut = !is_lost && parser.depth != 0;
    if (file)
        gzclose(file);
    yajl_free(parser.handle);
    for (unsigned key = 0; key < KL_CHROME_KEYS; key++)
        free(parser.object.text[key].item);
    free(bytes);
    return parser.outcome;
}

bool kl_holds_trace_events(const char *path)
{
    char *bytes = kl_new(BUFFER_BYTES, 1);
    gzFile file = gzopen(path, "rbe");
    int count = file ? gzread(file, bytes, BUFFER_BYTES) : 0;
    bool has_events =
        count > 0 && memmem(bytes, (size_t)count, "\"" EVENTS_KEY "\"", sizeof EVENTS_KEY + 1);
    if (file)
        gzclose(file);
    free(bytes);
    return has_events;
}
