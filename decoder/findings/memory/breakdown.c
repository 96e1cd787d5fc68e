#include "decoder/findings/memory/breakdown.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

#define CACHE_LIBRARY "libc10_cuda"
/* A first screen names only what is at least this share of the whole. */
#define MINOR_SHARE 0.01

enum {
    SHOWN_LIBRARIES = 5,
    BRIEFLY_SHOWN_LIBRARIES = 2,
};

struct known_library {
    uint64_t key;
    struct kl_library library;
};

const char *kl_library_name(const struct kl_inquiry *inquiry, uint32_t native_stack)
{
    static const char *const names[][2] = {
        {"libnccl", "NCCL"},         {"libcublas", "cuBLAS"},     {"libcudnn", "cuDNN"},
        {"libcufft", "cuFFT"},       {"libcusolver", "cuSOLVER"}, {"libcusparse", "cuSPARSE"},
        {"libcurand", "cuRAND"},     {"libnvshmem", "NVSHMEM"},   {"libnvinfer", "TensorRT"},
        {"libcutensor", "cuTENSOR"}, {"xla_cuda", "XLA"},         {"libcupti", "CUPTI"},
        {CACHE_LIBRARY, "PyTorch"},
    };
    const char *module = kl_library_of(inquiry->sites, native_stack);
    for (size_t index = 0; module && index < KL_COUNT(names); index++) {
        if (strncmp(module, names[index][0], strlen(names[index][0])) == 0)
            return names[index][1];
    }
    if (module)
        return module;
    if (native_stack)
        return "ctypes";
    return kl_bypasses_cache(&inquiry->model->trace->names) ? "PyTorch" : "an unknown library";
}

const struct kl_moment *kl_refusal_moment(const struct kl_device_model *device)
{
    const struct kl_refusal *refusal = &device->refusal;
    const struct kl_moment *moment =
        &device->cache.moment[refusal->by_driver ? KL_AT_DENIAL : KL_AT_FAILURE];
    return refusal->happened && moment->ordinal && moment->is_whole && moment->ns == refusal->ns
               ? moment
               : NULL;
}

static int largest_first(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_library *)left)->bytes,
                         ((const struct kl_library *)right)->bytes);
}

/* Where PyTorch does not show its segments, they are known by who asked for them. */
static void add_libraries(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                          struct kl_account *account)
{
    struct kl_table known = KL_TABLE_OF(struct known_library);
    account->library_bytes = 0;
    for (size_t index = 0; index < moment->foreign.count; index++) {
        const struct kl_foreign *foreign = &moment->foreign.item[index];
        const char *name = kl_library_name(inquiry, foreign->native_stack);
        if (inquiry->device->cache.reports_only && strcmp(name, "PyTorch") == 0)
            continue;
        struct known_library *entry = kl_table_get(&known, kl_hash_bytes(0, name, strlen(name)));
        struct kl_library *library = &entry->library;
        library->name = name;
        library->bytes += foreign->bytes;
        library->allocations++;
        account->library_bytes += (double)foreign->bytes;
        if (foreign->bytes > library->largest_bytes) {
            library->largest_bytes = foreign->bytes;
            library->site = kl_site_of(inquiry->sites, foreign->stack);
        }
    }
    account->library = kl_arena_new(inquiry->arena, known.count * sizeof *account->library);
    for (; account->library_count < known.count; account->library_count++)
        account->library[account->library_count] =
            ((struct known_library *)kl_table_at(&known, account->library_count))->library;
    kl_sort(account->library, account->library_count, sizeof *account->library, largest_first);
    kl_table_free(&known);
}

/* A failure says just how much was free. At any other moment the nearest sample must do. */
static void add_outside(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                        struct kl_account *account)
{
    const struct kl_reading *reading = kl_reading_near(&inquiry->device->outside, moment->ns);
    double held = (double)moment->ledger.reserved_bytes + account->library_bytes;
    if (reading) {
        account->used_bytes = held + (double)(reading->context_bytes + reading->remainder_bytes +
                                              reading->neighbour_bytes);
        account->free_bytes = fmax(account->total_bytes - account->used_bytes, 0);
    }
    if (moment->device_free_bytes != KL_UNKNOWN) {
        account->free_bytes = (double)moment->device_free_bytes;
        account->used_bytes = account->total_bytes - account->free_bytes;
    }
    account->remainder_bytes = account->used_bytes - held;
    if (!reading || !reading->knows_process)
        return;
    account->context_bytes = (double)reading->context_bytes;
    account->neighbour_bytes = (double)reading->neighbour_bytes;
    account->remainder_bytes -= account->context_bytes + account->neighbour_bytes;
    /* Less is in use than the sample showed, and this process's own part is known to the byte. */
    double released =
        fmin((double)reading->remainder_bytes - account->remainder_bytes, account->neighbour_bytes);
    if (account->remainder_bytes < 0 && released > 0) {
        account->neighbour_bytes -= released;
        account->remainder_bytes += released;
    }
    account->process_bytes = account->used_bytes - account->neighbour_bytes;
}

static void add_bytes(const struct kl_inquiry *inquiry, struct kl_exhibit *exhibit,
                      const char *label, double bytes, const char *remark)
{
    const char *value = isnan(bytes) ? "unknown"
                                     : kl_format(inquiry->arena, "%s%s", bytes < 0 ? "-" : "",
                                                 kl_bytes_clamped(fabs(bytes)).text);
    kl_add_row(exhibit, label, value, remark);
}

static void add_cache_rows(const struct kl_inquiry *inquiry, const struct kl_ledger *ledger,
                           bool briefly, struct kl_exhibit *exhibit)
{
    bool folds =
        briefly && (double)ledger->rounding_bytes < MINOR_SHARE * (double)ledger->reserved_bytes;
    double cap = kl_cap_bytes(inquiry);
    const struct {
        const char *label;
        uint64_t bytes;
        const char *remark;
    } rows[] = {
        {"rounding", folds ? 0 : ledger->rounding_bytes, "blocks are larger than was asked"},
        {"freed, awaiting a stream", ledger->pending_bytes, NULL},
        {"stranded", ledger->stranded_bytes, "free, in segments that live tensors pin"},
        {"reusable cache", ledger->reusable_bytes, "whole free segments"},
        {"free in graph pools", ledger->private_bytes, "eager code cannot use it"},
    };
    add_bytes(inquiry, exhibit, "live tensors",
              (double)(ledger->live_bytes + (folds ? ledger->rounding_bytes : 0)), NULL);
    for (size_t index = 0; index < KL_COUNT(rows); index++) {
        if (rows[index].bytes)
            add_bytes(inquiry, exhibit, rows[index].label, (double)rows[index].bytes,
                      rows[index].remark);
    }
    if (inquiry->device->cache.reports_only)
        add_bytes(inquiry, exhibit, "reserved, not in use",
                  (double)ledger->reserved_bytes - (double)kl_used_bytes(ledger), NULL);
    add_bytes(inquiry, exhibit, "= reserved by PyTorch", (double)ledger->reserved_bytes,
              isfinite(cap) ? kl_format(inquiry->arena, "the %s allows %s",
                                        inquiry->limit_bytes ? "limit given" : "memory fraction",
                                        kl_bytes((uint64_t)cap).text)
                            : NULL);
}

/* Returns the bytes of those that it leaves out. */
static double add_library_rows(const struct kl_inquiry *inquiry, const struct kl_account *account,
                               size_t most, double least_bytes, struct kl_exhibit *exhibit)
{
    double rest = 0;
    for (size_t index = 0; index < account->library_count; index++) {
        const struct kl_library *library = &account->library[index];
        if (index >= most || (double)library->bytes < least_bytes) {
            rest += (double)library->bytes;
            continue;
        }
        add_bytes(inquiry, exhibit, library->name, (double)library->bytes,
                  library->site.key ? kl_format(inquiry->arena, "from the driver, most at %s",
                                                kl_where(inquiry->arena, &library->site.place))
                                    : "from the driver");
    }
    return rest;
}

static void add_total_row(const struct kl_inquiry *inquiry, const struct kl_account *account,
                          struct kl_exhibit *exhibit)
{
    if (isnan(account->used_bytes) && !isnan(account->free_bytes))
        add_bytes(inquiry, exhibit, "free on the device", account->free_bytes, NULL);
    if (!isnan(account->used_bytes))
        add_bytes(inquiry, exhibit, "= in use on the GPU", account->used_bytes,
                  isnan(account->total_bytes)
                      ? NULL
                      : kl_format(inquiry->arena, "%s free, of %s",
                                  kl_bytes((uint64_t)account->free_bytes).text,
                                  kl_bytes((uint64_t)account->total_bytes).text));
}

static void add_unknown_row(const struct kl_inquiry *inquiry, struct kl_exhibit *exhibit)
{
    bool is_snapshot = inquiry->model->trace->snapshot != NULL;
    add_bytes(inquiry, exhibit, is_snapshot ? "outside PyTorch" : "context, other processes", NAN,
              is_snapshot ? "a snapshot does not record it"
                          : "the trace has no usable counter sample");
}

static void add_outside_rows(const struct kl_inquiry *inquiry, const struct kl_account *account,
                             struct kl_exhibit *exhibit)
{
    double rest = add_library_rows(inquiry, account, SHOWN_LIBRARIES, 0, exhibit);
    if (rest > 0)
        add_bytes(inquiry, exhibit, "other libraries", rest, NULL);
    if (isnan(account->remainder_bytes)) {
        add_unknown_row(inquiry, exhibit);
    } else if (isnan(account->context_bytes)) {
        add_bytes(inquiry, exhibit, "context, other processes", account->remainder_bytes,
                  "the counters do not tell them apart");
    } else {
        add_bytes(inquiry, exhibit, "context", account->context_bytes,
                  "and the code loaded into it");
        add_bytes(inquiry, exhibit, "unexplained", account->remainder_bytes,
                  inquiry->model->driver_memory.uses_pools[inquiry->device_index]
                      ? "includes what stream-ordered pools keep"
                      : NULL);
        add_bytes(inquiry, exhibit, "= this process", account->process_bytes, "as in nvidia-smi");
        add_bytes(inquiry, exhibit, "other processes", account->neighbour_bytes, "and the driver");
    }
    add_total_row(inquiry, account, exhibit);
}

void kl_exhibit_briefly(const struct kl_inquiry *inquiry, const struct kl_account *account,
                        struct kl_exhibit *exhibit)
{
    double whole = isnan(account->used_bytes)
                       ? (double)account->cache.reserved_bytes + account->library_bytes
                       : account->used_bytes;
    *exhibit = account->exhibit;
    exhibit->row_count = 0;
    if (account->has_cache)
        add_cache_rows(inquiry, &account->cache, true, exhibit);
    double rest =
        add_library_rows(inquiry, account, BRIEFLY_SHOWN_LIBRARIES,
                         isnan(account->remainder_bytes) ? 0 : MINOR_SHARE * whole, exhibit);
    const struct {
        const char *label;
        double bytes;
    } rows[] = {{"other processes", account->neighbour_bytes},
                {"unexplained", account->remainder_bytes}};
    for (size_t index = 0; index < KL_COUNT(rows) && !isnan(account->context_bytes); index++) {
        if (fabs(rows[index].bytes) >= MINOR_SHARE * whole)
            add_bytes(inquiry, exhibit, rows[index].label, rows[index].bytes, NULL);
        else
            rest += rows[index].bytes;
    }
    if (isnan(account->remainder_bytes))
        add_unknown_row(inquiry, exhibit);
    else if (isnan(account->context_bytes))
        add_bytes(inquiry, exhibit, "context, other processes", account->remainder_bytes + rest,
                  NULL);
    else
        add_bytes(inquiry, exhibit, "context, and small items", account->context_bytes + rest,
                  NULL);
    add_total_row(inquiry, account, exhibit);
}

static const char *caption_of(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                              const char *when)
{
    const struct kl_trace *trace = inquiry->model->trace;
    if (trace->lacks_times)
        return kl_format(inquiry->arena, "%s (GPU %u)", when, inquiry->device_index);
    return kl_format(inquiry->arena, "%s (GPU %u, %s into the %s)", when, inquiry->device_index,
                     kl_time((double)moment->ns).text, trace->snapshot ? "snapshot" : "run");
}

void kl_exhibit_ledger(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                       const char *when, struct kl_exhibit *exhibit)
{
    exhibit->caption = caption_of(inquiry, moment, when);
    add_cache_rows(inquiry, &moment->ledger, true, exhibit);
}

static void add_owners(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                       struct kl_exhibit *exhibit)
{
    const struct kl_trace *trace = inquiry->model->trace;
    struct kl_lines owners =
        kl_owners_at(moment, !inquiry->device->cache.reports_only, inquiry->sites);
    exhibit->culprit_caption = "Largest owners";
    for (size_t index = 0; index < owners.count && index < KL_MAX_CULPRITS; index++) {
        const double *value = owners.line[index].value;
        double age_ns =
            trace->lacks_times ? NAN : value[KL_OWNER_SUMMED_AGE_NS] / value[KL_OWNER_BLOCKS];
        const char *summary =
            kl_holding_text(inquiry, value[KL_OWNER_BYTES], value[KL_OWNER_BLOCKS]);
        if (!isnan(age_ns))
            summary = kl_format(inquiry->arena, "%s, %s%s old", summary,
                                trace->snapshot && trace->wrapped ? "at least " : "",
                                kl_time(age_ns).text);
        if (value[KL_OWNER_WORKSPACE_BYTES] > 0)
            summary = kl_format(inquiry->arena, "%s; %s is cuBLAS workspace", summary,
                                kl_bytes((uint64_t)value[KL_OWNER_WORKSPACE_BYTES]).text);
        struct kl_metrics *metrics = kl_add_culprit(exhibit, owners.line[index].site, summary);
        kl_add_number(metrics, "live_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "blocks", value[KL_OWNER_BLOCKS]);
        kl_add_number(metrics, "mean_age_ns", round(age_ns));
    }
}

struct kl_account *kl_account_at(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                                 const char *name, const char *caption)
{
    const struct kl_device_model *device = inquiry->device;
    const struct kl_trace *trace = inquiry->model->trace;
    struct kl_account *account = kl_arena_new(inquiry->arena, sizeof *account);
    *account = (struct kl_account){
        .moment = name,
        .at_ns = trace->lacks_times ? NAN : (double)moment->ns,
        .has_cache = kl_uses_cache(inquiry),
        .has_segments = !device->cache.reports_only,
        .cache = moment->ledger,
        .library_bytes = NAN,
        .context_bytes = NAN,
        .neighbour_bytes = NAN,
        .process_bytes = NAN,
        .used_bytes = NAN,
        .free_bytes = NAN,
        .total_bytes = device->total_bytes ? (double)device->total_bytes : NAN,
        .exhibit.caption = caption_of(inquiry, moment, caption),
    };
    if (!trace->snapshot)
        add_libraries(inquiry, moment, account);
    add_outside(inquiry, moment, account);
    if (account->has_cache)
        add_cache_rows(inquiry, &moment->ledger, false, &account->exhibit);
    add_outside_rows(inquiry, account, &account->exhibit);
    add_owners(inquiry, moment, &account->exhibit);
    return account;
}
