#include "decoder/findings/summary/compute_summary.h"

#include <math.h>

#include "decoder/findings/wording.h"

/* Of the time in matmuls, convolutions and attention. */
#define MOST_UNSEEN_SHARE 0.03
/* Of all the kernels' time. */
#define MOST_UNKNOWN_SHARE 0.1
#define LEAST_PLACED_SHARE 0.6
#define LEAST_LINE_SHARE 0.01
#define LEAST_NAMED_SHARE 0.05

enum {
    NAMED_PARTS = 3
};

struct totals {
    double flops[2]; /* needed, and recomputed */
    double flops_in[KL_PRECISIONS];
    double multiplying_ns;
    double unseen_ns;
    double opaque_ns;
    double unknown_ns;
    double placed_ns;
    double roof_ns;
};

/* The GPU's steady time cuts through steps, and the CPU's calls do not. */
static struct totals total_up(const struct kl_work_list *list)
{
    struct totals totals = {0};
    KL_EACH_WORK (list, work) {
        double flops = work->flops * (work->calls > 0 ? work->calls / work->runs : 1);
        if (isnan(flops))
            *(work->signature ? &totals.unseen_ns : &totals.opaque_ns) += work->ns;
        flops = isnan(flops) ? 0 : flops;
        totals.flops[work->part == KL_IN_RECOMPUTATION] += flops;
        totals.flops_in[work->precision] += flops;
        totals.multiplying_ns += kl_multiplies(work) ? work->ns : 0;
        totals.unknown_ns += work->kind == KL_UNKNOWN_WORK && work->signature ? work->ns : 0;
        totals.placed_ns += isnan(work->roof_ns) ? 0 : work->ns;
        totals.roof_ns += isnan(work->roof_ns) ? 0 : work->roof_ns;
    }
    return totals;
}

static const char *why_no_flops(const struct kl_rule_input *input, const struct totals *totals)
{
    const char *state = kl_fact(&input->trace->names, KL_FACT_OPERATORS);
    double most_ns = MOST_UNSEEN_SHARE * totals->multiplying_ns;
    if (state && strcmp(state, KL_OPERATORS_ON) != 0)
        return kl_keep(input->arena, state);
    if (totals->opaque_ns > most_ns)
        return "the capture of a CUDA graph is not in the trace, or its kernels were never timed";
    if (totals->multiplying_ns <= 0)
        return "no kernel is a known matmul, convolution or attention";
    if (!input->work->has_shapes && input->trace->source.if_no_shapes)
        return input->trace->source.if_no_shapes;
    if (!input->work->has_shapes && !state)
        return "no shapes were recorded; they take PyTorch and this `kernalin run`";
    if (totals->unseen_ns + totals->opaque_ns > most_ns)
        return kl_format(input->arena,
                         "%s of the matmuls' and attention's time has no known shapes",
                         kl_percent(totals->unseen_ns / totals->multiplying_ns).text);
    return NULL;
}

/* MFU is quoted against the 16-bit peak, whatever narrower speed the job settles for. */
static enum kl_precision peak_precision_of(const struct totals *totals)
{
    double half = (totals->flops[0] + totals->flops[1]) / 2;
    if (totals->flops_in[KL_IN_8_BITS] > half)
        return KL_IN_8_BITS;
    return totals->flops_in[KL_IN_FP64] > half ? KL_IN_FP64 : KL_IN_16_BITS;
}

static void take_flops(const struct kl_rule_input *input, const struct totals *totals,
                       struct kl_compute_summary *summary)
{
    const struct kl_time_view *view = input->time;
    const struct kl_steps *whole = &view->totals->steps;
    double steps = view->pace.stepped
                       ? view->totals->launches / whole->launches * (double)whole->lengths.count
                       : NAN;
    summary->why_no_flops = why_no_flops(input, totals);
    summary->peak_precision = peak_precision_of(totals);
    double peak = input->work->peaks.flops[summary->peak_precision];
    double known = summary->why_no_flops ? NAN : 1;
    double hfu = known * (totals->flops[0] + totals->flops[1]) / view->total_ns / peak;
    summary->lacks_some_flops =
        !summary->why_no_flops && totals->unknown_ns > MOST_UNKNOWN_SHARE * input->work->ns;
    summary->flops_per_step = round(known * totals->flops[0] / steps);
    summary->recomputed_flops_per_step = round(known * totals->flops[1] / steps);
    summary->flops_per_second = round(known * totals->flops[0] / view->total_ns * KL_SECOND);
    summary->peak_flops_per_second = peak > 0 ? round(peak * KL_SECOND) : NAN;
    summary->hfu = hfu <= 1 ? hfu : NAN;
    summary->mfu = hfu <= 1 ? summary->flops_per_second / summary->peak_flops_per_second : NAN;
}

struct line {
    uint64_t key;
    const struct kl_work *heaviest;
    double ns; /* this and the rest are of the work that has a place */
    double flops;
    double bytes;
    double roof_ns;
    double compute_ns;
    double compute_bound_ns;
    double unplaced_ns;
};

static int heaviest_first(const void *left, const void *right)
{
    const struct line *one = left;
    const struct line *other = right;
    int order = KL_DESCENDING(one->ns + one->unplaced_ns, other->ns + other->unplaced_ns);
    return order ? order : KL_DESCENDING(other->key, one->key);
}

static void add_to_line(struct line *line, const struct kl_work *work,
                        const struct kl_gpu_peaks *peaks)
{
    if (isnan(work->roof_ns)) {
        line->unplaced_ns += work->ns;
        return;
    }
    line->heaviest = line->heaviest && line->heaviest->ns > work->ns ? line->heaviest : work;
    line->ns += work->ns;
    line->flops += work->needed_flops;
    line->bytes += fmin(work->bytes, peaks->bytes * work->ns); /* the rest came from the cache */
    line->roof_ns += work->roof_ns;
    line->compute_ns +=
        work->needed_flops > 0 ? work->needed_flops / peaks->flops[work->precision] : 0;
    line->compute_bound_ns += work->is_compute_bound ? work->ns : 0;
}

static struct kl_roofline_line place_line(const struct kl_rule_input *input,
                                          const struct line *line)
{
    const struct kl_operator_call *call = line->heaviest->call;
    return (struct kl_roofline_line){
        .site = kl_forward_site_of(input->sites, kl_stack_of_work(line->heaviest)),
        .part = kl_compute_part_of(line->heaviest),
        .operator_name =
            call ? kl_keep(input->arena, kl_string(&input->trace->names, call->name)) : NULL,
        .inputs = call ? kl_operands_text(input->arena, call) : NULL,
        .time_share = kl_time_share_of_work(input, line->ns + line->unplaced_ns),
        .flops_per_second = round(line->flops / line->ns * KL_SECOND),
        .bytes_per_second = round(line->bytes / line->ns * KL_SECOND),
        .roof_share = line->roof_ns / line->ns,
        .ridge_ratio = line->compute_ns / (line->bytes / input->work->peaks.bytes),
        .is_compute_bound = 2 * line->compute_bound_ns > line->ns,
    };
}

static void take_lines(const struct kl_rule_input *input, struct kl_compute_summary *summary)
{
    struct kl_table lines = KL_TABLE_OF(struct line);
    KL_EACH_WORK (input->work, work) {
        struct kl_site site = kl_forward_site_of(input->sites, kl_stack_of_work(work));
        add_to_line(
            kl_table_get(&lines, kl_hash_mix(kl_place_key(&site), kl_compute_part_of(work))), work,
            &input->work->peaks);
    }
    kl_sort(lines.entries, lines.count, sizeof(struct line), heaviest_first);
    for (size_t index = 0; index < lines.count && summary->line_count < KL_MAX_ROOFLINE_LINES;
         index++) {
        const struct line *line = kl_table_at(&lines, index);
        if (line->ns > line->unplaced_ns && line->ns >= LEAST_LINE_SHARE * input->work->ns)
            summary->line[summary->line_count++] = place_line(input, line);
    }
    kl_table_free(&lines);
}

const struct kl_compute_summary *kl_compute_summary_of(const struct kl_rule_input *input)
{
    const struct kl_time_totals *time = input->time->totals;
    if (!input->work->count)
        return NULL;
    struct kl_compute_summary *summary = kl_arena_new(input->arena, sizeof *summary);
    struct totals totals = total_up(input->work);
    bool is_sampled =
        time->active_ns[KL_ANY_ACTIVITY] >= KL_LEAST_SAMPLED_NS && !input->gpu->is_shared;
    kl_split_computing(input, summary->share);
    kl_add_compute_rows(input, &summary->table);
    take_flops(input, &totals, summary);
    summary->roof_share = totals.placed_ns >= LEAST_PLACED_SHARE * input->work->ns
                              ? totals.roof_ns / totals.placed_ns
                              : NAN;
    for (unsigned kind = 0; kind < KL_ACTIVITIES; kind++)
        summary->activity[kind] =
            is_sampled ? fmin(time->active_ns[kind] / time->active_ns[KL_ANY_ACTIVITY], 1) *
                             input->time->busy_share
                       : NAN;
    if (input->work->has_shapes)
        take_lines(input, summary);
    return summary;
}

bool kl_knows_computing(const struct kl_compute_summary *summary)
{
    double known = 0;
    for (unsigned part = 0; summary && part < KL_OTHER_KERNELS; part++)
        known += summary->share[part];
    return summary && known > summary->share[KL_OTHER_KERNELS];
}

static const char *rate_clause(struct kl_arena *arena, const struct kl_compute_summary *summary)
{
    if (summary->why_no_flops)
        return isnan(summary->activity[KL_TENSOR_ACTIVITY])
                   ? ""
                   : kl_format(arena, "Tensor Cores active %s, DRAM %s; ",
                               kl_percent(summary->activity[KL_TENSOR_ACTIVITY]).text,
                               kl_percent(summary->activity[KL_DRAM_ACTIVITY]).text);
    return kl_format(arena, "%s%s/s%s%s; ", summary->lacks_some_flops ? "at least " : "",
                     kl_flops(summary->flops_per_second).text, isnan(summary->mfu) ? "" : ", MFU ",
                     isnan(summary->mfu) ? "" : kl_percent(summary->mfu).text);
}

const char *kl_computing_text(struct kl_arena *arena, const struct kl_compute_summary *summary)
{
    const char *text = rate_clause(arena, summary);
    bool is_named[KL_COMPUTE_PARTS] = {false};
    for (size_t count = 0; count < NAMED_PARTS; count++) {
        unsigned most = KL_COMPUTE_PARTS;
        for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++) {
            if (!is_named[part] &&
                (most == KL_COMPUTE_PARTS || summary->share[part] > summary->share[most]))
                most = part;
        }
        if (count && summary->share[most] < LEAST_NAMED_SHARE)
            break;
        is_named[most] = true;
        text = kl_format(arena, "%s%s%s %s%s", text, count ? ", " : "", kl_compute_part_words[most],
                         kl_percent(summary->share[most]).text, count ? "" : " of the time");
    }
    return kl_format(arena, "%s.", text);
}
