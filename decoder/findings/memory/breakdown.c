#include "decoder/findings/memory/breakdown.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

/* A first screen names only what is at least this share of the whole. */
#define MINOR_SHARE 0.01

enum {
    SHOWN_LIBRARIES = 5,
    BRIEFLY_SHOWN_LIBRARIES = 2,
    BRIEFLY_SHOWN_ROLES = 3,
};

struct known_library {
    uint64_t key;
    struct kl_library library;
};

const char *kl_library_name(const struct kl_rule_input *input, uint32_t native_stack)
{
    const char *module = kl_library_of(input->sites, native_stack);
    const struct kl_framework_row *row = kl_library_means(module, KL_NAMED_LIBRARY);
    if (row)
        return row->framework;
    if (module)
        return module;
    if (native_stack)
        return "ctypes";
    return kl_bypasses_cache(&input->trace->names) ? KL_PYTORCH : "an unknown library";
}

const struct kl_moment *kl_failure_moment(const struct kl_rule_input *input)
{
    const struct kl_failed_alloc *failed_alloc = &input->memory->failed_alloc;
    const struct kl_moment *moment =
        &input->memory->cache
             .moment[failed_alloc->by_driver ? KL_AT_DRIVER_FAILURE : KL_AT_FAILURE];
    return failed_alloc->happened && moment->ordinal && moment->is_whole &&
                   moment->ns == failed_alloc->ns
               ? moment
               : NULL;
}

static int largest_first(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_library *)left)->bytes,
                         ((const struct kl_library *)right)->bytes);
}

/* Where PyTorch does not show its segments, they are known by who asked for them. */
static void add_libraries(const struct kl_rule_input *input, const struct kl_moment *moment,
                          struct kl_gpu_breakdown *breakdown)
{
    struct kl_table known = KL_TABLE_OF(struct known_library);
    breakdown->library_bytes = 0;
    for (size_t index = 0; index < moment->foreign.count; index++) {
        const struct kl_foreign *foreign = &moment->foreign.item[index];
        const char *name = kl_library_name(input, foreign->native_stack);
        if (input->memory->cache.reports_only && strcmp(name, KL_PYTORCH) == 0)
            continue;
        struct known_library *entry = kl_table_get(&known, kl_hash_bytes(0, name, strlen(name)));
        struct kl_library *library = &entry->library;
        library->name = name;
        library->bytes += foreign->bytes;
        library->allocations++;
        breakdown->library_bytes += (double)foreign->bytes;
        if (foreign->bytes > library->largest_bytes) {
            library->largest_bytes = foreign->bytes;
            library->site = kl_site_of(input->sites, foreign->stack);
            library->stack = foreign->stack;
            library->native_stack = foreign->native_stack;
        }
    }
    breakdown->library = kl_arena_new(input->arena, known.count * sizeof *breakdown->library);
    for (; breakdown->library_count < known.count; breakdown->library_count++)
        breakdown->library[breakdown->library_count] =
            ((struct known_library *)kl_table_at(&known, breakdown->library_count))->library;
    kl_sort(breakdown->library, breakdown->library_count, sizeof *breakdown->library,
            largest_first);
    kl_table_free(&known);
}

/* A failure says just how much was free. At any other moment the nearest sample must do. */
static void add_untracked(const struct kl_rule_input *input, const struct kl_moment *moment,
                          struct kl_gpu_breakdown *breakdown)
{
    const struct kl_untracked_reading *reading =
        kl_reading_near(&input->memory->untracked, moment->ns);
    double held = (double)moment->usage.reserved_bytes - (double)moment->unmapped_bytes +
                  breakdown->library_bytes;
    if (reading) {
        breakdown->used_bytes = held + (double)(reading->context_bytes + reading->remainder_bytes +
                                                reading->neighbour_bytes);
        breakdown->free_bytes = fmax(breakdown->total_bytes - breakdown->used_bytes, 0);
    }
    if (moment->device_free_bytes != KL_UNKNOWN) {
        breakdown->free_bytes = (double)moment->device_free_bytes;
        breakdown->used_bytes = breakdown->total_bytes - breakdown->free_bytes;
    }
    breakdown->remainder_bytes = breakdown->used_bytes - held;
    if (!reading || !reading->knows_process)
        return;
    breakdown->context_bytes = (double)reading->context_bytes;
    breakdown->neighbour_bytes = (double)reading->neighbour_bytes;
    breakdown->remainder_bytes -= breakdown->context_bytes + breakdown->neighbour_bytes;
    /* Less is in use than the sample showed, and this process's own part is known to the byte. */
    double released = fmin((double)reading->remainder_bytes - breakdown->remainder_bytes,
                           breakdown->neighbour_bytes);
    if (breakdown->remainder_bytes < 0 && released > 0) {
        breakdown->neighbour_bytes -= released;
        breakdown->remainder_bytes += released;
    }
    breakdown->process_bytes = breakdown->used_bytes - breakdown->neighbour_bytes;
}

static void add_bytes(const struct kl_rule_input *input, struct kl_evidence_table *table,
                      const char *label, double bytes, const char *remark)
{
    const char *value = isnan(bytes) ? "unknown"
                                     : kl_format(input->arena, "%s%s", bytes < 0 ? "-" : "",
                                                 kl_bytes_clamped(fabs(bytes)).text);
    kl_add_row(table, label, value, remark);
}

/* Given the bytes by role, it is brief, and names the largest. */
static void add_cache_rows(const struct kl_rule_input *input,
                           const struct kl_cache_breakdown *usage, uint64_t unmapped_bytes,
                           const uint64_t *briefly, struct kl_evidence_table *table)
{
    bool folds =
        briefly && (double)usage->rounding_bytes < MINOR_SHARE * (double)usage->reserved_bytes;
    double cap = kl_cap_bytes(input);
    const struct {
        const char *label;
        uint64_t bytes;
        const char *remark;
    } rows[] = {
        {"rounding", folds ? 0 : usage->rounding_bytes, "blocks are rounded up in size"},
        {"freed, waiting on a stream", usage->pending_bytes, NULL},
        {"reserved but unallocated", usage->inactive_split_bytes,
         "gaps in segments that still hold tensors"},
        {"reusable cache", usage->reusable_bytes, "segments with no tensor in them"},
        {"free in graph pools", usage->private_bytes, "only CUDA graphs can use it"},
    };
    add_bytes(input, table, "live tensors",
              (double)(usage->live_bytes + (folds ? usage->rounding_bytes : 0)),
              briefly ? kl_roles_text(input->arena, briefly, BRIEFLY_SHOWN_ROLES) : NULL);
    for (size_t index = 0; index < KL_COUNT(rows); index++) {
        if (rows[index].bytes)
            add_bytes(input, table, rows[index].label, (double)rows[index].bytes,
                      rows[index].remark);
    }
    if (input->memory->cache.reports_only)
        add_bytes(input, table, "reserved but unallocated",
                  (double)usage->reserved_bytes - (double)kl_used_bytes(usage), NULL);
    add_bytes(input, table, "= reserved by PyTorch", (double)usage->reserved_bytes,
              isfinite(cap) ? kl_format(input->arena, "the %s allows %s",
                                        input->limit_bytes ? "limit given" : "memory fraction",
                                        kl_bytes((uint64_t)cap).text)
                            : NULL);
    if (unmapped_bytes)
        add_bytes(input, table, "unmapped", -(double)unmapped_bytes,
                  "reserved, but its pool has given the memory back, as in sleep mode");
}

/* Returns the bytes of those that it leaves out. */
static double add_library_rows(const struct kl_rule_input *input,
                               const struct kl_gpu_breakdown *breakdown, size_t most,
                               double least_bytes, struct kl_evidence_table *table)
{
    double rest = 0;
    for (size_t index = 0; index < breakdown->library_count; index++) {
        const struct kl_library *library = &breakdown->library[index];
        if (index >= most || (double)library->bytes < least_bytes) {
            rest += (double)library->bytes;
            continue;
        }
        const char *how =
            breakdown->has_cache ? "outside PyTorch's allocator" : "allocated from the driver";
        add_bytes(input, table, library->name, (double)library->bytes,
                  library->site.key ? kl_format(input->arena, "%s, mostly at %s", how,
                                                kl_where(input->arena, &library->site.place))
                                    : how);
    }
    return rest;
}

static void add_total_row(const struct kl_rule_input *input,
                          const struct kl_gpu_breakdown *breakdown, struct kl_evidence_table *table)
{
    if (isnan(breakdown->used_bytes) && !isnan(breakdown->free_bytes))
        add_bytes(input, table, "free on the GPU", breakdown->free_bytes, NULL);
    if (!isnan(breakdown->used_bytes))
        add_bytes(input, table, "= in use on the GPU", breakdown->used_bytes,
                  isnan(breakdown->total_bytes)
                      ? NULL
                      : kl_format(input->arena, "%s free, of %s",
                                  kl_bytes((uint64_t)breakdown->free_bytes).text,
                                  kl_bytes((uint64_t)breakdown->total_bytes).text));
}

static void add_unknown_row(const struct kl_rule_input *input, struct kl_evidence_table *table)
{
    if (kl_has(input->trace, KL_DRIVER_MEMORY))
        add_bytes(input, table, "context, other processes", NAN,
                  "the trace has no usable NVML sample");
    else
        add_bytes(input, table, "outside PyTorch", NAN,
                  kl_format(input->arena, "a %s does not record it", input->trace->source.name));
}

static void add_untracked_rows(const struct kl_rule_input *input,
                               const struct kl_gpu_breakdown *breakdown,
                               struct kl_evidence_table *table)
{
    double rest = add_library_rows(input, breakdown, SHOWN_LIBRARIES, 0, table);
    if (rest > 0)
        add_bytes(input, table, "other libraries", rest, NULL);
    if (isnan(breakdown->remainder_bytes)) {
        add_unknown_row(input, table);
    } else if (isnan(breakdown->context_bytes)) {
        add_bytes(input, table, "context, other processes", breakdown->remainder_bytes,
                  "NVML does not tell them apart");
    } else {
        add_bytes(input, table, "CUDA context", breakdown->context_bytes,
                  "with the kernels loaded into it");
        add_bytes(input, table, "unexplained", breakdown->remainder_bytes,
                  input->memory->process->driver_memory.uses_pools[input->device_index]
                      ? "includes what cudaMallocAsync's pools keep"
                      : NULL);
        add_bytes(input, table, "= this process", breakdown->process_bytes, "as in nvidia-smi");
        add_bytes(input, table, "other processes", breakdown->neighbour_bytes, "and the driver");
    }
    add_total_row(input, breakdown, table);
}

void kl_add_brief_breakdown_rows(const struct kl_rule_input *input,
                                 const struct kl_gpu_breakdown *breakdown,
                                 struct kl_evidence_table *table)
{
    double whole = isnan(breakdown->used_bytes)
                       ? (double)breakdown->cache.reserved_bytes + breakdown->library_bytes
                       : breakdown->used_bytes;
    *table = breakdown->table;
    table->row_count = 0;
    if (breakdown->has_cache)
        add_cache_rows(input, &breakdown->cache, breakdown->unmapped_bytes,
                       breakdown->tensors->role_bytes, table);
    double rest =
        add_library_rows(input, breakdown, BRIEFLY_SHOWN_LIBRARIES,
                         isnan(breakdown->remainder_bytes) ? 0 : MINOR_SHARE * whole, table);
    const struct {
        const char *label;
        double bytes;
    } rows[] = {{"other processes", breakdown->neighbour_bytes},
                {"unexplained", breakdown->remainder_bytes}};
    for (size_t index = 0; index < KL_COUNT(rows) && !isnan(breakdown->context_bytes); index++) {
        if (fabs(rows[index].bytes) >= MINOR_SHARE * whole)
            add_bytes(input, table, rows[index].label, rows[index].bytes, NULL);
        else
            rest += rows[index].bytes;
    }
    if (isnan(breakdown->remainder_bytes))
        add_unknown_row(input, table);
    else if (isnan(breakdown->context_bytes))
        add_bytes(input, table, "context, other processes", breakdown->remainder_bytes + rest,
                  NULL);
    else
        add_bytes(input, table, "CUDA context, small items", breakdown->context_bytes + rest, NULL);
    add_total_row(input, breakdown, table);
}

static const char *caption_of(const struct kl_rule_input *input, const struct kl_moment *moment,
                              const char *when)
{
    const struct kl_trace *trace = input->trace;
    if (!kl_has(trace, KL_TIMES))
        return kl_format(input->arena, "%s (GPU %u)", when, input->device_index);
    return kl_format(input->arena, "%s (GPU %u, %s into the %s)", when, input->device_index,
                     kl_time((double)moment->ns).text,
                     kl_has(trace, KL_WHOLE_RUN) ? "run" : trace->source.name);
}

void kl_add_cache_rows(const struct kl_rule_input *input, const struct kl_moment *moment,
                       const char *when, struct kl_evidence_table *table)
{
    uint64_t role_bytes[KL_MEMORY_ROLES];
    kl_total_by_role(moment, role_bytes);
    table->caption = caption_of(input, moment, when);
    add_cache_rows(input, &moment->usage, 0, role_bytes, table);
}

static void add_owners(const struct kl_rule_input *input, const struct kl_moment *moment,
                       struct kl_evidence_table *table)
{
    const struct kl_trace *trace = input->trace;
    struct kl_lines owners = kl_owners_at(moment, !input->memory->cache.reports_only, input->sites);
    table->blamed_line_caption = "Lines that hold the most";
    for (size_t index = 0; index < owners.count && index < KL_MAX_BLAMED_LINES; index++) {
        const double *value = owners.line[index].value;
        double age_ns =
            kl_has(trace, KL_TIMES) ? value[KL_OWNER_SUMMED_AGE_NS] / value[KL_OWNER_BLOCKS] : NAN;
        const char *summary =
            kl_holding_text(input, value[KL_OWNER_BYTES], value[KL_OWNER_BLOCKS], "block");
        if (!isnan(age_ns))
            summary = kl_format(input->arena, "%s, %s%s old", summary,
                                !kl_has(trace, KL_WHOLE_RUN) && trace->wrapped ? "at least " : "",
                                kl_time(age_ns).text);
        if (value[KL_OWNER_WORKSPACE_BYTES] > 0)
            summary = kl_format(input->arena, "%s; %s is cuBLAS workspace", summary,
                                kl_bytes((uint64_t)value[KL_OWNER_WORKSPACE_BYTES]).text);
        struct kl_metrics *metrics = kl_add_blamed_line(table, owners.line[index].site, summary);
        kl_add_number(metrics, "live_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "blocks", value[KL_OWNER_BLOCKS]);
        kl_add_number(metrics, "mean_age_ns", round(age_ns));
    }
}

struct kl_gpu_breakdown *kl_gpu_breakdown_at(const struct kl_rule_input *input,
                                             const struct kl_moment *moment, const char *name,
                                             const char *caption)
{
    const struct kl_trace *trace = input->trace;
    struct kl_gpu_breakdown *breakdown = kl_arena_new(input->arena, sizeof *breakdown);
    *breakdown = (struct kl_gpu_breakdown){
        .moment = name,
        .at_ns = kl_has(trace, KL_TIMES) ? (double)moment->ns : NAN,
        .has_cache = kl_uses_cache(input),
        .has_segments = !input->memory->cache.reports_only,
        .cache = moment->usage,
        .unmapped_bytes = moment->unmapped_bytes,
        .tensors = kl_tensor_summary_at(input, moment),
        .library_bytes = NAN,
        .context_bytes = NAN,
        .neighbour_bytes = NAN,
        .process_bytes = NAN,
        .used_bytes = NAN,
        .free_bytes = NAN,
        .total_bytes = input->memory->total_bytes ? (double)input->memory->total_bytes : NAN,
        .table.caption = caption_of(input, moment, caption),
    };
    if (kl_has(trace, KL_DRIVER_MEMORY))
        add_libraries(input, moment, breakdown);
    add_untracked(input, moment, breakdown);
    if (breakdown->has_cache)
        add_cache_rows(input, &moment->usage, moment->unmapped_bytes, NULL, &breakdown->table);
    add_untracked_rows(input, breakdown, &breakdown->table);
    add_owners(input, moment, &breakdown->table);
    return breakdown;
}
