#include "decoder/render/export/prometheus.h"

#include <math.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"
#include "decoder/render/safe_text.h"

enum {
    MAX_RANGES = 8, /* of each process */
    MAX_RANGE_NAME_BYTES = 100,
};

enum range_figure {
    RANGE_RUNS,
    RANGE_MEDIAN,
    RANGE_P99,
};

struct exposition {
    FILE *out;
    const struct kl_watcher *watcher;
    const char *name; /* of the family that is being written */
};

static void put_label(FILE *out, const char *name, const char *text, size_t most)
{
    struct kl_arena arena = {0};
    fprintf(out, "%s=\"", name);
    for (text = kl_valid_text(&arena, kl_format(&arena, "%.*s", (int)most, text)); *text; text++) {
        if (*text == '\\' || *text == '"' || *text == '\n')
            fputc('\\', out);
        fputc(*text == '\n' ? 'n' : *text, out);
    }
    fputs("\",", out);
    kl_arena_free(&arena);
}

/* A series of one of the user's ranges, unless that is NULL. `more` is further labels of our own,
 * each after a comma. An unknown value has no series. */
static void put_series(const struct exposition *page, const struct kl_watched *watched,
                       const char *range, const char *more, double value)
{
    const struct kl_identity *identity = &watched->header.identity;
    if (isnan(value))
        return;
    fprintf(page->out, "%s{", page->name);
    put_label(page->out, "job_name", watched->header.job.name, sizeof watched->header.job.name);
    put_label(page->out, "host", identity->host, sizeof identity->host);
    if (range)
        put_label(page->out, "range", range, MAX_RANGE_NAME_BYTES);
    if (identity->rank >= 0)
        fprintf(page->out, "rank=\"%d\",", identity->rank);
    fprintf(page->out, "trace=\"%08x\"%s} %.15g\n", (uint32_t)identity->file_id, more, value);
}

static void put(const struct exposition *page, const struct kl_watched *watched, const char *more,
                double value)
{
    put_series(page, watched, NULL, more, value);
}

static void put_up(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", watched->ending == KL_STILL_RUNNING);
}

static void put_steps(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", (double)watched->stats.steps);
}

static void put_step(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", kl_current_step_ns(watched) / KL_SECOND);
}

static void put_quiet(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", watched->quiet_ns / KL_SECOND);
}

static void put_lost(const struct exposition *page, const struct kl_watched *watched)
{
    double lost = 0;
    for (unsigned cause = 0; cause <= KL_LOSS_DRIVER_MEMORY; cause++)
        lost += (double)watched->header.lost[cause];
    put(page, watched, "", lost);
}

static bool has_totals(const struct kl_watched *watched)
{
    return watched->ending == KL_STILL_RUNNING && watched->stats.reserved_bytes &&
           !watched->header.lost[KL_LOSS_ALLOCATOR];
}

static void put_tensors(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", has_totals(watched) ? (double)watched->stats.live_bytes : NAN);
}

static void put_reserved(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", has_totals(watched) ? (double)watched->stats.reserved_bytes : NAN);
}

static void put_age(const struct exposition *page, const struct kl_watched *watched)
{
    if (watched->report)
        put(page, watched, "", (page->watcher->now_ns - watched->analyzed_ns) / KL_SECOND);
}

static void put_cost(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", watched->report ? kl_summary_of(watched)->run.cost_share : NAN);
}

/* NULL if they are unknown. */
static const struct kl_phase_summary *phases_of(const struct kl_watched *watched)
{
    const struct kl_summary *process = kl_summary_of(watched);
    return process && process->phases->is_known ? process->phases : NULL;
}

static void put_of_phase(const struct exposition *page, const struct kl_watched *watched,
                         enum kl_phase_kind kind, double value)
{
    char label[64];
    snprintf(label, sizeof label, ",phase=\"%s\"", kl_phase_names[kind]);
    put(page, watched, label, value);
}

static void put_phase(const struct exposition *page, const struct kl_watched *watched)
{
    enum kl_phase_kind kind = kl_current_phase(page->watcher, watched);
    put_of_phase(page, watched, kind, kind == KL_PHASE_OTHER ? NAN : 1);
}

static void put_phase_totals(const struct exposition *page, const struct kl_watched *watched)
{
    const struct kl_phase_summary *phases = phases_of(watched);
    for (unsigned kind = 0; phases && kind < KL_PHASE_KINDS; kind++)
        put_of_phase(page, watched, kind, (double)phases->of[kind].ns / KL_SECOND);
}

static void put_useful(const struct exposition *page, const struct kl_watched *watched)
{
    put(page, watched, "", phases_of(watched) ? phases_of(watched)->useful_share : NAN);
}

/* A name that is used once, such as a request's id, would make a new series at each scrape. Two
 * names that had to be cut or mended could give the same label, and that fails the whole scrape. */
static bool can_be_label(const struct kl_range_summary *range)
{
    struct kl_arena arena = {0};
    bool is_intact = strlen(range->name) <= MAX_RANGE_NAME_BYTES &&
                     strcmp(kl_valid_text(&arena, range->name), range->name) == 0;
    kl_arena_free(&arena);
    return is_intact && range->count > 1;
}

static void put_ranges(const struct exposition *page, const struct kl_watched *watched,
                       enum range_figure figure)
{
    const struct kl_phase_summary *phases = phases_of(watched);
    size_t room = MAX_RANGES;
    for (size_t index = 0; phases && index < phases->range_count && room; index++) {
        const struct kl_range_summary *range = &phases->range[index];
        if (!can_be_label(range))
            continue;
        const double figures[] = {(double)range->count, range->median_ns / KL_SECOND,
                                  range->p99_ns / KL_SECOND};
        put_series(page, watched, range->name, "", figures[figure]);
        room--;
    }
}

static void put_range_runs(const struct exposition *page, const struct kl_watched *watched)
{
    put_ranges(page, watched, RANGE_RUNS);
}

static void put_range_median(const struct exposition *page, const struct kl_watched *watched)
{
    put_ranges(page, watched, RANGE_MEDIAN);
}

static void put_range_p99(const struct exposition *page, const struct kl_watched *watched)
{
    put_ranges(page, watched, RANGE_P99);
}

static void put_of_gpu(const struct exposition *page, const struct kl_watched *watched,
                       const struct kl_device_summary *device, const char *part, double value)
{
    char labels[64];
    snprintf(labels, sizeof labels, part ? ",gpu=\"%u\",part=\"%s\"" : ",gpu=\"%u\"", device->index,
             part);
    put(page, watched, labels, value);
}

/* A process that has ended has none. */
static size_t count_gpus(const struct kl_watched *watched)
{
    return watched->report && watched->ending == KL_STILL_RUNNING
               ? kl_summary_of(watched)->device_count
               : 0;
}

static void put_busy(const struct exposition *page, const struct kl_watched *watched)
{
    for (size_t place = 0; place < count_gpus(watched); place++) {
        const struct kl_device_summary *gpu = &kl_summary_of(watched)->device[place];
        put_of_gpu(page, watched, gpu, NULL, gpu->busy_share);
    }
}

static void put_compute_figure(const struct exposition *page, const struct kl_watched *watched,
                               const char *part, size_t offset)
{
    for (size_t place = 0; place < count_gpus(watched); place++) {
        const struct kl_device_summary *gpu = &kl_summary_of(watched)->device[place];
        if (gpu->compute)
            put_of_gpu(page, watched, gpu, part,
                       *(const double *)((const char *)gpu->compute + offset));
    }
}

static void put_flops(const struct exposition *page, const struct kl_watched *watched)
{
    put_compute_figure(page, watched, NULL, offsetof(struct kl_compute_summary, flops_per_second));
}

static void put_mfu(const struct exposition *page, const struct kl_watched *watched)
{
    put_compute_figure(page, watched, NULL, offsetof(struct kl_compute_summary, mfu));
}

static void put_computing(const struct exposition *page, const struct kl_watched *watched)
{
    for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++)
        put_compute_figure(page, watched, kl_compute_part_names[part],
                           offsetof(struct kl_compute_summary, share) + part * sizeof(double));
}

static void put_capacity(const struct exposition *page, const struct kl_watched *watched)
{
    for (size_t place = 0; place < count_gpus(watched); place++) {
        const struct kl_device_summary *gpu = &kl_summary_of(watched)->device[place];
        put_of_gpu(page, watched, gpu, NULL, gpu->memory.total_bytes);
    }
}

static void put_memory_breakdown(const struct exposition *page, const struct kl_watched *watched)
{
    static const char *const parts[] = {"live",       "rounding", "pending", "stranded", "reusable",
                                        "graph_pool", "library",  "context", "unmapped"};
    for (size_t place = 0; place < count_gpus(watched); place++) {
        const struct kl_device_summary *gpu = &kl_summary_of(watched)->device[place];

        const struct kl_gpu_breakdown *breakdown = gpu->memory.breakdown;
        if (!breakdown)
            continue;
        const struct kl_cache_breakdown *cache = &breakdown->cache;
        double known = breakdown->has_segments ? 1 : NAN;
        const double bytes[] = {(double)cache->live_bytes,
                                known * (double)cache->rounding_bytes,
                                known * (double)cache->pending_bytes,
                                known * (double)cache->inactive_split_bytes,
                                known * (double)cache->reusable_bytes,
                                known * (double)cache->private_bytes,
                                breakdown->library_bytes,
                                breakdown->context_bytes,
                                breakdown->unmapped_bytes ? -(double)breakdown->unmapped_bytes
                                                          : NAN};
        for (size_t index = 0; index < KL_COUNT(parts); index++)
            put_of_gpu(page, watched, gpu, parts[index], bytes[index]);
    }
}

static void put_roles(const struct exposition *page, const struct kl_watched *watched)
{
    for (size_t place = 0; place < count_gpus(watched); place++) {
        const struct kl_device_summary *gpu = &kl_summary_of(watched)->device[place];
        for (unsigned role = 0; role < KL_MEMORY_ROLES; role++) {
            char labels[64];
            snprintf(labels, sizeof labels, ",gpu=\"%u\",role=\"%s\"", gpu->index,
                     kl_role_keys[role]);
            put(page, watched, labels, gpu->memory.peak_role_bytes[role]);
        }
    }
}

static bool is_about(const struct kl_finding *finding, size_t process)
{
    for (size_t index = 0; index < finding->process_count; index++) {
        if (finding->processes[index] == process)
            return true;
    }
    return false;
}

/* Findings are sorted, so a rule's first is its worst. */
static void put_findings(const struct exposition *page, const struct kl_watched *watched)
{
    for (size_t rule = 0; watched->report && rule < KL_RULE_COUNT; rule++) {
        const kl_findings *findings = &watched->report->findings;
        size_t index = 0;
        char label[64];
        while (index < findings->count &&
               (strcmp(findings->item[index].rule, kl_rules[rule].name) != 0 ||
                !is_about(&findings->item[index], watched->place)))
            index++;
        snprintf(label, sizeof label, ",rule=\"%s\"", kl_rules[rule].name);
        if (index < findings->count)
            put(page, watched, label, findings->item[index].severity + 1);
    }
}

static void put_time_left(const struct exposition *page, const struct kl_watched *watched)
{
    double seconds = NAN;
    for (size_t index = 0; index < watched->analysis.findings.count; index++) {
        const struct kl_finding *finding = &watched->analysis.findings.item[index];
        const struct kl_metric *left = kl_metric_of(&finding->metrics, "seconds_left");
        seconds = left && finding->severity >= KL_WARNING ? fmin(seconds, left->number) : seconds;
    }
    if (watched->ending == KL_STILL_RUNNING && isfinite(seconds))
        put(page, watched, "",
            fmax(seconds - (page->watcher->now_ns - watched->analyzed_ns) / KL_SECOND, 0));
}

static const struct {
    const char *name;
    const char *help;
    void (*put)(const struct exposition *page, const struct kl_watched *watched);
} families[] = {
    {"kernalin_running", "1 while the process runs.", put_up},
    {"kernalin_steps_total", "Optimizer steps so far.", put_steps},
    {"kernalin_step_seconds", "The length of the latest steps.", put_step},
    {"kernalin_quiet_seconds", "Time since the process last used a GPU.", put_quiet},
    {"kernalin_lost_events_total", "Events that the recorder had to drop.", put_lost},
    {"kernalin_tensor_bytes", "In live tensors, on all GPUs, up to 30 s ago.", put_tensors},
    {"kernalin_reserved_bytes", "Reserved by PyTorch, on all GPUs, up to 30 s ago.", put_reserved},
    {"kernalin_study_age_seconds", "How old the figures below are.", put_age},
    {"kernalin_tracing_ratio", "The share of the time that recording takes.", put_cost},
    {"kernalin_phase", "1 for the phase that the process is in.", put_phase},
    {"kernalin_phase_seconds", "The run's time so far, by kind of phase.", put_phase_totals},
    {"kernalin_useful_ratio", "The share of the run so far that went on steps.", put_useful},
    {"kernalin_range_runs", "How often a range ran in the part analyzed.", put_range_runs},
    {"kernalin_range_median_seconds", "The median length of those.", put_range_median},
    {"kernalin_range_p99_seconds", "The p99 length of those.", put_range_p99},
    {"kernalin_gpu_busy_ratio", "The share of the time in which the GPU works.", put_busy},
    {"kernalin_gpu_computing_ratio", "The share of the time in each kind of computing.",
     put_computing},
    {"kernalin_gpu_flops_per_second", "FLOP/s, without recomputation.", put_flops},
    {"kernalin_gpu_mfu_ratio", "Those FLOP/s as a share of the GPU's peak.", put_mfu},
    {"kernalin_gpu_capacity_bytes", "The GPU's total memory.", put_capacity},
    {"kernalin_gpu_memory_bytes", "The process's memory, by what it is used for.",
     put_memory_breakdown},
    {"kernalin_gpu_peak_tensor_bytes", "Live tensors at the peak of the part analyzed, by role.",
     put_roles},
    {"kernalin_finding_severity", "1 for info, 2 for a warning and 3 if critical.", put_findings},
    {"kernalin_leak_remaining_seconds", "Time until a leak fills the GPU.", put_time_left},
};

void kl_render_metrics(FILE *out, const struct kl_watcher *watcher)
{
    for (size_t family = 0; family < KL_COUNT(families); family++) {
        struct exposition page = {out, watcher, families[family].name};
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", page.name, families[family].help, page.name,
                strstr(page.name, "_total") ? "counter" : "gauge");
        for (size_t index = 0; index < watcher->watched.count; index++)
            families[family].put(&page, &watcher->watched.item[index]);
    }
    fprintf(
        out,
        "# HELP kernalin_unwatched_processes Processes not followed, because there are too many.\n"
        "# TYPE kernalin_unwatched_processes gauge\nkernalin_unwatched_processes %zu\n",
        watcher->left_out);
}
