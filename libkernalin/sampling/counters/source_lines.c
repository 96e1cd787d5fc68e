#include "libkernalin/sampling/counters/source_lines.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "libkernalin/sampling/counters/cubins.h"
#include "libkernalin/sampling/counters/sass_abi.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/symbols.h"

/* Each look-up of a line parses the whole cubin, so lesser instructions are left out. */
#define LEAST_SHARE 0.005

enum {
    MAX_RECORDS = 1 << 18,
    INSTRUCTION_BYTES = 16,
    MAX_STEPS_BACK = 8,
    MAX_LINES = 64,
    WARP_THREADS = 32,
};

enum metric {
    EXECUTED,
    THREADS,
    SECTORS,
    IDEAL_SECTORS,
    WAVEFRONTS,
    IDEAL_WAVEFRONTS,
    LOCAL_SECTORS,
    ATOMICS,
    REDUCTIONS,
    METRICS,
};

static const char *const metric_names[METRICS] = {
    "smsp__sass_inst_executed",
    "smsp__sass_thread_inst_executed",
    "smsp__sass_sectors_mem_global",
    "smsp__sass_sectors_mem_global_ideal",
    "smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared",
    "smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared_ideal",
    "smsp__sass_sectors_mem_local",
    "smsp__sass_inst_executed_op_global_atom",
    "smsp__sass_inst_executed_op_global_red",
};

#define MEMBER(name, symbol, type) int (*name)(struct kl_cupti_##type *);
static struct {
    KL_SASS_CALLS(MEMBER)
    bool is_loaded;
    size_t count;
    struct kl_cupti_sass_choice choice[METRICS];
    enum metric metric[METRICS]; /* of each choice */
} sass;

struct instruction {
    uint32_t offset;
    double value[METRICS];
};

struct results {
    const char *function;
    const struct kl_cubin *cubin;
    size_t count;
    struct instruction *instruction;
};

struct line {
    uint32_t frame;
    double share;
};

#define FIND(name, symbol, type) \
    sass.is_loaded &= (sass.name = kl_symbol_in(library, #symbol)) != NULL;

void kl_source_lines_load(void *library)
{
    sass.is_loaded = true;
    KL_SASS_CALLS(FIND)
}

bool kl_source_lines_plan(const char *chip)
{
    sass.count = 0;
    for (unsigned metric = 0; sass.is_loaded && metric < METRICS; metric++) {
        struct kl_cupti_sass_metric asked = {
            KL_CUPTI_HEAD(kl_cupti_sass_metric, details), chip, metric_names[metric], {0}};
        if (sass.find_metric(&asked) != 0)
            continue;
        sass.metric[sass.count] = metric;
        sass.choice[sass.count++] = (struct kl_cupti_sass_choice){asked.details.id, 0};
    }
    return sass.count != 0;
}

static void unset(unsigned device)
{
    sass.unset(&(struct kl_cupti_sass_unset){KL_CUPTI_HEAD(kl_cupti_sass_unset, device), device});
}

bool kl_source_lines_begin(const void *context, unsigned device)
{
    struct kl_cupti_sass_config config = {KL_CUPTI_HEAD(kl_cupti_sass_config, device), sass.count,
                                          sass.choice, device};
    struct kl_cupti_sass_enable enable = {KL_CUPTI_HEAD(kl_cupti_sass_enable, patches_lazily),
                                          context, true};
    if (sass.configure(&config) != 0)
        return false;
    if (sass.enable(&enable) == 0)
        return true;
    unset(device);
    return false;
}

/* A metric that the chip lacks is 0, and a difference with it counts as nothing. */
static double weight_of(const struct instruction *instruction, enum kl_line_cause cause)
{
    const double *value = instruction->value;
    const double weights[KL_LINE_CAUSES] = {
        [KL_LINE_WASTES_SECTORS] = value[IDEAL_SECTORS] ? value[SECTORS] - value[IDEAL_SECTORS] : 0,
        [KL_LINE_CONFLICTS] =
            value[IDEAL_WAVEFRONTS] ? value[WAVEFRONTS] - value[IDEAL_WAVEFRONTS] : 0,
        [KL_LINE_SPILLS] = value[LOCAL_SECTORS],
        [KL_LINE_IS_ATOMIC] = value[ATOMICS] + value[REDUCTIONS],
        [KL_LINE_DIVERGES] = value[THREADS] ? WARP_THREADS * value[EXECUTED] - value[THREADS] : 0,
    };
    return weights[cause] > 0 ? weights[cause] : 0;
}

/* Triton builds many cubins with one name. */
static const struct kl_cubin *cubin_of(const struct kl_cupti_sass_record *record)
{
    const struct kl_cubin *cubin = NULL;
    for (size_t index = 0; (cubin = kl_next_cubin_with(record->function, &index));) {
        struct kl_cupti_crc asked = {sizeof asked, cubin->bytes, cubin->data, 0};
        if (sass.crc(&asked) == 0 && (uint32_t)asked.crc == record->cubin_crc)
            break;
    }
    return cubin;
}

/* A frame with only its file and line, which are 0 if unknown. */
static struct kl_frame line_at(const struct results *results, uint32_t offset)
{
    struct kl_cupti_source_line asked = {sizeof asked, results->cubin->data, results->function,
                                         results->cubin->bytes, .offset = offset};
    static char path[PATH_MAX];
    struct kl_frame frame = {0};
    if (sass.source_line(&asked) != 0)
        return frame;
    if (asked.file && asked.line) {
        bool is_relative = asked.file[0] != '/' && asked.folder && asked.folder[0];
        snprintf(path, sizeof path, "%s%s%s", is_relative ? asked.folder : "",
                 is_relative ? "/" : "", asked.file);
        frame = (struct kl_frame){.file = kl_string_id(path), .line = asked.line};
    }
    free(asked.file);
    free(asked.folder);
    return frame;
}

/* Of inlined code, such as atomicAdd, CUPTI gives only the innermost line. Its caller is taken to
 * be the nearest earlier instruction that is in the kernel's own file. */
static uint32_t frame_at(const struct results *results, uint32_t offset)
{
    uint32_t own_file = line_at(results, 0).file;
    uint32_t function = kl_string_id(results->function);
    struct kl_frame inner = line_at(results, offset);
    struct kl_frame outer = inner;
    for (unsigned steps = 0; outer.file != own_file && offset && steps < MAX_STEPS_BACK; steps++)
        outer = line_at(results, offset -= INSTRUCTION_BYTES);
    kl_dictionary_lock();
    uint32_t caller = inner.file != own_file && outer.file == own_file
                          ? kl_intern_frame(KL_NAME_PYTHON_FRAME, 0, own_file, function, outer.line)
                          : 0;
    uint32_t frame =
        kl_intern_frame(KL_NAME_PYTHON_FRAME, caller, inner.file, function, inner.line);
    kl_dictionary_unlock();
    return frame;
}

static int largest_first(const void *left, const void *right)
{
    double one = ((const struct line *)left)->share;
    double other = ((const struct line *)right)->share;
    return (one < other) - (one > other);
}

static void rank_lines(const struct results *results, enum kl_line_cause cause,
                       uint64_t ranked[KL_LINES_PER_CAUSE])
{
    struct line line[MAX_LINES] = {0};
    double total = 0;
    for (size_t index = 0; index < results->count; index++)
        total += weight_of(&results->instruction[index], cause);
    for (size_t index = 0; index < results->count && total > 0; index++) {
        double share = weight_of(&results->instruction[index], cause) / total;
        uint32_t frame =
            share >= LEAST_SHARE ? frame_at(results, results->instruction[index].offset) : 0;
        struct line *same = line;
        while (same < line + MAX_LINES && same->frame && same->frame != frame)
            same++;
        if (frame && same < line + MAX_LINES)
            *same = (struct line){frame, same->share + share};
    }
    qsort(line, MAX_LINES, sizeof *line, largest_first);
    for (size_t rank = 0; rank < KL_LINES_PER_CAUSE && line[rank].frame; rank++)
        ranked[rank] = kl_pack_line(line[rank].frame, line[rank].share);
}

static int earliest_first(const void *left, const void *right)
{
    uint32_t one = ((const struct kl_cupti_sass_record *)left)->offset;
    uint32_t other = ((const struct kl_cupti_sass_record *)right)->offset;
    return (one > other) - (one < other);
}

/* CUPTI gives a record for each metric of each instruction. Those of functions that the kernel
 * calls are left out. */
static void join_records(struct kl_cupti_sass_record *records, size_t count,
                         struct results *results)
{
    uint32_t function_index = records->function_index;
    qsort(records, count, sizeof *records, earliest_first);
    for (const struct kl_cupti_sass_record *record = records; record < records + count; record++) {
        if (record->function_index != function_index)
            continue;
        if (!results->count || results->instruction[results->count - 1].offset != record->offset)
            results->instruction[results->count++].offset = record->offset;
        for (size_t choice = 0; choice < sass.count; choice++) {
            if (record->values->id == sass.choice[choice].id)
                results->instruction[results->count - 1].value[sass.metric[choice]] +=
                    (double)record->values->value;
        }
    }
}

static void read_lines(const void *context, size_t count,
                       uint64_t lines[KL_LINE_CAUSES][KL_LINES_PER_CAUSE])
{
    struct kl_cupti_sass_record *records = calloc(count, sizeof *records);
    struct kl_cupti_sass_value *values = calloc(count, sizeof *values);
    struct results results = {.instruction = calloc(count, sizeof *results.instruction)};
    bool has_memory = records && values && results.instruction;
    for (size_t index = 0; has_memory && index < count; index++)
        records[index] =
            (struct kl_cupti_sass_record){{sizeof *records, NULL}, .values = &values[index]};
    struct kl_cupti_sass_flush flush = {KL_CUPTI_HEAD(kl_cupti_sass_flush, values), context, count,
                                        1, records};
    if (has_memory && sass.flush(&flush) == 0 && (results.cubin = cubin_of(records))) {
        results.function = records->function;
        join_records(records, count, &results);
        for (unsigned cause = 0; cause < KL_LINE_CAUSES; cause++)
            rank_lines(&results, cause, lines[cause]);
    }
    free(results.instruction);
    free(values);
    free(records);
}

void kl_source_lines_end(const void *context, unsigned device,
                         uint64_t lines[KL_LINE_CAUSES][KL_LINES_PER_CAUSE])
{
    struct kl_cupti_sass_size size = {KL_CUPTI_HEAD(kl_cupti_sass_size, values),
                                      .context = context};
    if (lines && sass.size(&size) == 0 && size.records && size.records <= MAX_RECORDS &&
        size.values == 1)
        read_lines(context, size.records, lines);
    sass.disable(
        &(struct kl_cupti_sass_disable){KL_CUPTI_HEAD(kl_cupti_sass_disable, dropped), context, 0});
    unset(device);
}
