#include "decoder/model/issuing.h"

#include <math.h>

#include "decoder/base/units.h"

/* A framework spends 5 to 50 us between two launches. A longer pause is other work on the host,
 * which fusing kernels would not remove. */
#define MAX_ISSUE_GAP_NS (100 * KL_US)
/* A launch that takes longer than this was held up by a full queue. */
#define MAX_LAUNCH_NS (50 * KL_US)
/* What a synchronization costs on an idle GPU. */
#define SYNC_FLOOR_NS (10 * KL_US)
/* Plain utilization is an average over a period of NVML's own, which may have ended this long ago.
 */
#define UTILIZATION_LAG_NS (400 * KL_MS)
/* The GPU kept up if the closing synchronization took no more than this part of the issuing. */
#define PROMPT_SYNC_SHARE 0.05

enum {
    /* The first launches after a pause or a wait are nothing that could be fused away. */
    LEAST_RUN = 3,
    SMALL_BLOCKS_PER_MULTIPROCESSOR = 2,
    USUAL_MULTIPROCESSORS = 100,
    SMALL_COPY_BYTES = 1 << 20,
    LEAST_WINDOWS = 2,
};

void kl_issuing_init(struct kl_issuing *issuing, uint32_t multiprocessors)
{
    *issuing = (struct kl_issuing){
        .multiprocessors = multiprocessors ? multiprocessors : USUAL_MULTIPROCESSORS,
        .sampled = {.open = KL_TALLY, .kept = KL_TALLY},
        .synced = {.open = KL_TALLY, .kept = KL_TALLY},
    };
}

static void reopen(struct kl_issue_windows *windows, int64_t ns)
{
    kl_table_clear(&windows->open);
    windows->start_ns = ns;
    windows->issue_ns = 0;
    windows->uncovered_ns = 0;
    windows->waiting_ns = 0;
    windows->has_work = false;
}

/* Launches with only small kernels ahead of them are the likeliest to have found the GPU idle, so
 * they take the exposed time first. */
static void share_out(struct kl_issue_windows *windows, int64_t ns, double exposed_ns)
{
    double first_ns = fmin(exposed_ns, windows->uncovered_ns);
    double covered_ns = windows->issue_ns - windows->uncovered_ns;
    double first_share = first_ns > 0 ? first_ns / windows->uncovered_ns : 0;
    double second_share = covered_ns > 0 ? (exposed_ns - first_ns) / covered_ns : 0;
    for (size_t index = 0; index < windows->open.count; index++) {
        struct kl_tally_row *row = kl_table_at(&windows->open, index);
        double *value = row->value;
        value[KL_EXPOSED_NS] = first_share * value[KL_UNCOVERED_NS] +
                               second_share * (value[KL_ISSUE_NS] - value[KL_UNCOVERED_NS]);
        row->latest_ns = ns;
    }
    kl_tally_move(&windows->kept, &windows->open);
}

/* What follows the job's last call is tear-down, or a neighbour's work. So the time after a call is
 * held back until there is another. */
static void keep(struct kl_issue_windows *windows, int64_t ns, int64_t last_call_ns,
                 double exposed_ns, double busy_ns)
{
    double length_ns = (double)(ns - windows->start_ns);
    if (!windows->has_work) {
        windows->quiet_ns += windows->count ? length_ns : 0;
        windows->quiet_busy_ns += windows->count ? busy_ns : 0;
        return;
    }
    double after_ns = fmin(fmax((double)(ns - last_call_ns), 0), length_ns - busy_ns);
    share_out(windows, ns, exposed_ns);
    windows->count++;
    windows->total_ns += windows->quiet_ns + length_ns - after_ns;
    windows->busy_ns += windows->quiet_busy_ns + busy_ns;
    windows->quiet_ns = after_ns;
    windows->quiet_busy_ns = 0;
}

static void take_sample(struct kl_issuing *issuing, const struct kl_event *event,
                        const struct kl_steady *steady)
{
    struct kl_issue_windows *windows = &issuing->sampled;
    uint64_t share = event->record.field[KL_SAMPLE_GRAPHICS_ACTIVITY];
    int64_t lag_ns = 0;

    if (share == KL_UNKNOWN) {
        share = event->record.field[KL_SAMPLE_GPU_UTILIZATION];
        lag_ns = UTILIZATION_LAG_NS;
    }
    if (share != KL_UNKNOWN && windows->start_ns - lag_ns > steady->unsettled_ns &&
        event->ns > windows->start_ns) {
        double busy_ns =
            fmin((double)share / KL_WHOLE_SHARE, 1) * (double)(event->ns - windows->start_ns);
        double hidden_ns = fmax(busy_ns - windows->waiting_ns, 0);
        keep(windows, event->ns, issuing->last_ns, fmax(windows->issue_ns - hidden_ns, 0), busy_ns);
    }
    reopen(windows, event->ns);
}

static void drain(struct kl_issuing *issuing, const struct kl_event *event,
                  const struct kl_steady *steady)
{
    struct kl_issue_windows *windows = &issuing->synced;
    double allowed_ns = SYNC_FLOOR_NS + PROMPT_SYNC_SHARE * windows->issue_ns;
    bool kept_up = !issuing->large_work_queued &&
                   windows->waiting_ns + (double)event->duration_ns <= allowed_ns;
    if (windows->start_ns > steady->unsettled_ns && event->ns > windows->start_ns)
        keep(windows, event->ns, event->ns, kept_up ? windows->issue_ns : 0, 0);
    reopen(windows, event->ns);
    issuing->large_work_queued = false;
}

/* Only the part inside the window: the rest was in the one before, which is closed. */
static void wait_for_gpu(struct kl_issue_windows *windows, int64_t ns, int64_t waited_ns)
{
    int64_t inside_ns = ns - windows->start_ns;
    if (waited_ns > 0 && inside_ns > 0)
        windows->waiting_ns += (double)(waited_ns < inside_ns ? waited_ns : inside_ns);
}

static inline void add_issue(struct kl_issue_windows *windows, uint64_t key, double issue_ns,
                             bool uncovered)
{
    struct kl_tally_row *row = kl_table_get(&windows->open, key);
    row->value[KL_ISSUED] += 1;
    row->value[KL_ISSUE_NS] += issue_ns;
    windows->issue_ns += issue_ns;
    if (uncovered) {
        row->value[KL_UNCOVERED_NS] += issue_ns;
        windows->uncovered_ns += issue_ns;
    }
}

static void launch(struct kl_issuing *issuing, const struct kl_event *event, uint32_t stack,
                   int64_t gap_ns, int64_t call_ns)
{
    const uint64_t *field = event->record.field;
    uint64_t grid = field[KL_LAUNCH_GRID];
    uint64_t blocks = (uint64_t)kl_dim(grid, 0) * kl_dim(grid, 1) * kl_dim(grid, 2);
    uint64_t key = field[KL_LAUNCH_KERNEL] << 32 | stack;
    issuing->run_length = gap_ns <= MAX_ISSUE_GAP_NS ? issuing->run_length + 1 : 1;
    if (call_ns > MAX_LAUNCH_NS) {
        wait_for_gpu(&issuing->synced, event->ns, call_ns);
        call_ns = 0;
    }
    double issue_ns = issuing->run_length > LEAST_RUN ? (double)(gap_ns + call_ns) : 0;
    issuing->all_issue_ns += issue_ns;
    add_issue(&issuing->sampled, key, issue_ns, !issuing->large_work_queued);
    if (issuing->sampled.count < LEAST_WINDOWS)
        add_issue(&issuing->synced, key, issue_ns, !issuing->large_work_queued);
    issuing->large_work_queued |=
        blocks > (uint64_t)SMALL_BLOCKS_PER_MULTIPROCESSOR * issuing->multiprocessors;
}

void kl_issuing_apply(struct kl_issuing *issuing, const struct kl_event *event, uint32_t stack,
                      const struct kl_steady *steady)
{
    const struct kl_record *record = &event->record;
    if (record->kind == KL_SAMPLE) {
        take_sample(issuing, event, steady);
        return;
    }
    /* Threads' calls overlap, and each moment is to be counted once. */
    int64_t elapsed_ns = event->ns > issuing->last_ns ? event->ns - issuing->last_ns : 0;
    int64_t call_ns = event->duration_ns < elapsed_ns ? event->duration_ns : elapsed_ns;
    issuing->last_ns += elapsed_ns;
    issuing->sampled.has_work = true;
    issuing->synced.has_work = true;
    if (record->kind == KL_LAUNCH) {
        launch(issuing, event, stack, elapsed_ns - call_ns, call_ns);
    } else if (record->kind == KL_SYNC) {
        wait_for_gpu(&issuing->sampled, event->ns, call_ns - SYNC_FLOOR_NS);
        if (record->op != KL_SYNC_EVENT)
            drain(issuing, event, steady);
        issuing->run_length = 0;
    } else if (record->kind == KL_GRAPH || record->kind == KL_COPY || record->kind == KL_MEMSET) {
        issuing->large_work_queued |=
            record->kind == KL_GRAPH || record->field[KL_BYTES] > SMALL_COPY_BYTES;
    }
    if (record->kind != KL_LAUNCH && elapsed_ns > MAX_ISSUE_GAP_NS)
        issuing->run_length = 0;
}

static void drop_windows(struct kl_issue_windows *windows)
{
    kl_table_clear(&windows->kept);
    windows->count = 0;
    windows->quiet_ns = 0;
    windows->quiet_busy_ns = 0;
    windows->total_ns = 0;
    windows->busy_ns = 0;
}

void kl_issuing_drop_all(struct kl_issuing *issuing)
{
    drop_windows(&issuing->sampled);
    drop_windows(&issuing->synced);
}

void kl_issuing_free(struct kl_issuing *issuing)
{
    kl_table_free(&issuing->sampled.open);
    kl_table_free(&issuing->sampled.kept);
    kl_table_free(&issuing->synced.open);
    kl_table_free(&issuing->synced.kept);
}

double kl_busy_share(const struct kl_issuing *issuing)
{
    const struct kl_issue_windows *windows = &issuing->sampled;
    bool is_known = windows->count >= LEAST_WINDOWS && windows->total_ns > 0;
    return is_known ? windows->busy_ns / windows->total_ns : -1;
}
