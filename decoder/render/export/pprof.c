/* The field numbers are those of pprof's profile.proto. Repeated fields may come in any order, so
 * each string, function and location is written when it is first needed. */
#include "decoder/render/export/pprof.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

#include "decoder/findings/report/stack_totals.h"
#include "decoder/render/encode/protobuf.h"

// clang-format off
enum { SAMPLE_TYPE = 1, SAMPLE, MAPPING, LOCATION, FUNCTION, STRING, DEFAULT_SAMPLE_TYPE = 14 };
enum { TYPE_NAME = 1, TYPE_UNIT };
enum { SAMPLE_LOCATION = 1, SAMPLE_VALUE, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_TEXT };
enum { ID = 1, LOCATION_MAPPING, LOCATION_LINE = 4 };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_NAME = 2, FUNCTION_FILE = 4 };
enum { MAPPING_HAS_FUNCTIONS = 7 };
// clang-format on

enum {
    GZIP_WINDOW_BITS = 15 + 16,
    ZLIB_MEMORY_LEVEL = 8,
};

enum value {
    GPU_TIME,
    GPU_RUNS,
    MEMORY,
    BLOCKS,
    VALUES,
};

static const char *const types[VALUES][2] = {
    {"gpu_time", "nanoseconds"}, {"gpu_runs", "count"}, {"memory", "bytes"}, {"blocks", "count"}};

struct kl_pprof {
    kl_message message;
    struct kl_table strings; /* an id is a place in one of these three */
    struct kl_table functions;
    struct kl_table locations;
    bool has_time;
};

/* Returns whether it is new. */
static bool find_id(struct kl_table *table, uint64_t key, uint64_t *id)
{
    size_t before = table->count;
    const uint64_t *entry = kl_table_get(table, key);
    *id = (uint64_t)(entry - (const uint64_t *)table->entries);
    return table->count > before;
}

static uint64_t string_of(struct kl_pprof *profile, const char *text)
{
    uint64_t id = 0;
    if (find_id(&profile->strings, kl_hash_bytes(0, text, strlen(text)), &id))
        kl_pb_text(&profile->message, STRING, text);
    return id;
}

static uint64_t function_of(struct kl_pprof *profile, struct kl_place place)
{
    kl_message *message = &profile->message;
    uint64_t name = string_of(profile, place.function ? place.function : "[unknown]");
    uint64_t file = string_of(profile, place.file ? place.file : "");
    uint64_t id = 0;
    if (find_id(&profile->functions, name << 32 | file, &id)) {
        size_t function = kl_pb_open(message, FUNCTION);
        kl_pb_number(message, ID, id + 1);
        kl_pb_number(message, FUNCTION_NAME, name);
        kl_pb_number(message, FUNCTION_FILE, file);
        kl_pb_close(message, function);
    }
    return id + 1;
}

static uint64_t location_of(struct kl_pprof *profile, struct kl_place place)
{
    kl_message *message = &profile->message;
    uint64_t function = function_of(profile, place);
    uint64_t id = 0;
    if (find_id(&profile->locations, function << 32 | place.line, &id)) {
        size_t location = kl_pb_open(message, LOCATION);
        kl_pb_number(message, ID, id + 1);
        kl_pb_number(message, LOCATION_MAPPING, 1);
        size_t line = kl_pb_open(message, LOCATION_LINE);
        kl_pb_number(message, LINE_FUNCTION, function);
        kl_pb_number(message, LINE_NUMBER, place.line);
        kl_pb_close(message, line);
        kl_pb_close(message, location);
    }
    return id + 1;
}

struct kl_pprof *kl_pprof_new(void)
{
    struct kl_pprof *profile = kl_new(1, sizeof *profile);
    kl_message *message = &profile->message;
    profile->strings = profile->functions = profile->locations = KL_TABLE_OF(uint64_t);
    string_of(profile, "");
    for (unsigned value = 0; value < VALUES; value++) {
        uint64_t name = string_of(profile, types[value][0]);
        uint64_t unit = string_of(profile, types[value][1]);
        size_t type = kl_pb_open(message, SAMPLE_TYPE);
        kl_pb_number(message, TYPE_NAME, name);
        kl_pb_number(message, TYPE_UNIT, unit);
        kl_pb_close(message, type);
    }
    size_t mapping = kl_pb_open(message, MAPPING);
    kl_pb_number(message, ID, 1);
    kl_pb_number(message, MAPPING_HAS_FUNCTIONS, true);
    kl_pb_close(message, mapping);
    return profile;
}

static void put_label(struct kl_pprof *profile, kl_message *sample, const char *key, long number)
{
    char text[32];
    snprintf(text, sizeof text, "%ld", number);
    size_t label = kl_pb_open(sample, SAMPLE_LABEL);
    kl_pb_number(sample, LABEL_KEY, string_of(profile, key));
    kl_pb_number(sample, LABEL_TEXT, string_of(profile, text));
    kl_pb_close(sample, label);
}

static void put_sample(struct kl_pprof *profile, struct kl_loaded_trace *loaded, unsigned device,
                       const struct kl_flame_row *weight, enum value first)
{
    const struct kl_identity *identity = &loaded->trace->identity;
    const struct kl_name *frame = NULL;
    kl_message sample = {0};
    size_t start = kl_pb_open(&sample, SAMPLE);
    if (weight->leaf || !weight->stack)
        kl_pb_number(&sample, SAMPLE_LOCATION,
                     location_of(profile, (struct kl_place){.function = weight->leaf}));
    for (uint32_t stack = weight->stack; (frame = kl_frame(&loaded->trace->names, stack));
         stack = frame->frame.caller)
        kl_pb_number(&sample, SAMPLE_LOCATION,
                     location_of(profile, kl_place_of(&loaded->sites, stack)));
    for (unsigned value = 0; value < VALUES; value++) {
        double number = value == first ? weight->amount : (value == first + 1) * weight->count;
        kl_pb_number(&sample, SAMPLE_VALUE, (uint64_t)fmin(round(number), 0x1p62));
    }
    put_label(profile, &sample, "device", device);
    if (identity->pid)
        put_label(profile, &sample, "pid", identity->pid);
    if (loaded->trace->rank >= 0)
        put_label(profile, &sample, "rank", loaded->trace->rank);
    kl_pb_close(&sample, start);
    for (size_t index = 0; index < sample.count; index++)
        *KL_PUSH(&profile->message) = sample.item[index];
    free(sample.item);
}

bool kl_pprof_add(struct kl_pprof *profile, struct kl_loaded_trace *loaded)
{
    bool has_any = false;
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        const struct kl_device_model *device = loaded->model->device[index];
        for (enum value first = GPU_TIME; device && first < VALUES; first += 2) {
            struct kl_table weights = first == GPU_TIME ? kl_time_by_stack(loaded, device)
                                                        : kl_memory_by_stack(loaded, device);
            for (size_t row = 0; row < weights.count; row++)
                put_sample(profile, loaded, index, kl_table_at(&weights, row), first);
            has_any |= weights.count != 0;
            profile->has_time |= weights.count && first == GPU_TIME;
            kl_table_free(&weights);
        }
    }
    return has_any;
}

static void write_gzipped(const kl_message *message, FILE *out)
{
    uint8_t packed[1 << 14];
    z_stream stream = {.next_in = message->item, .avail_in = (uInt)message->count};
    int status = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
                              ZLIB_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    while (status == Z_OK) {
        stream.next_out = packed;
        stream.avail_out = sizeof packed;
        status = deflate(&stream, Z_FINISH);
        fwrite(packed, 1, sizeof packed - stream.avail_out, out);
    }
    deflateEnd(&stream);
}

void kl_pprof_finish(struct kl_pprof *profile, FILE *out)
{
    kl_pb_number(&profile->message, DEFAULT_SAMPLE_TYPE,
                 string_of(profile, types[profile->has_time ? GPU_TIME : MEMORY][0]));
    if (out)
        write_gzipped(&profile->message, out);
    kl_table_free(&profile->strings);
    kl_table_free(&profile->functions);
    kl_table_free(&profile->locations);
    free(profile->message.item);
    free(profile);
}
