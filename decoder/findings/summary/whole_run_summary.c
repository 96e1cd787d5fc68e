#include "decoder/findings/summary/whole_run_summary.h"

#include <math.h>

#include "decoder/findings/summary/summary.h"
#include "decoder/findings/wording.h"

/* Shorter ones are kept too, but are part of any job's usual rhythm. */
#define LEAST_STALL_NS (0.5 * KL_SECOND)

enum {
    MOST_STALLS = 5
};

static struct kl_incident_summary summarize_incident(const struct kl_rule_input *input,
                                                     const struct kl_record *incident)
{
    const uint64_t *field = incident->field;
    int64_t end_ns = kl_moment_ns(input->trace, incident->ticks);
    int64_t at_ns = kl_moment_ns(input->trace, incident->ticks - incident->duration);
    bool is_pause = incident->op == KL_INCIDENT_PAUSE;
    return (struct kl_incident_summary){
        .op = incident->op,
        .result = incident->result,
        .device = incident->device < KL_MAX_DEVICES ? incident->device : 0,
        .at_ns = at_ns,
        .ns = end_ns - at_ns,
        .count = field[KL_INCIDENT_COUNT],
        .step = field[KL_INCIDENT_STEP],
        .bytes = field[KL_INCIDENT_BYTES],
        .detail = field[KL_INCIDENT_DETAIL],
        .is_overwritten = input->trace->wrapped && at_ns < input->run->first_ns,
        .site = kl_site_of(input->sites, incident->stack),
        .before = kl_site_of(input->sites, is_pause ? (uint32_t)field[KL_INCIDENT_DETAIL] : 0),
    };
}

static int longest_first(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_incident_summary *)left)->ns,
                         ((const struct kl_incident_summary *)right)->ns);
}

static struct kl_incident_list list_of(const struct kl_rule_input *input,
                                       enum kl_incident_group group)
{
    const struct kl_incidents *incidents = &input->run->whole.incidents;
    struct kl_incident_list list = {
        0, kl_arena_new(input->arena, incidents->count[group] * sizeof *list.item)};
    for (unsigned index = 0; index < incidents->count[group]; index++) {
        list.item[list.count] = summarize_incident(input, &incidents->item[group][index]);
        list.count += group != KL_STALLS || (double)list.item[list.count].ns >= LEAST_STALL_NS;
    }
    if (group == KL_STALLS) {
        kl_sort(list.item, list.count, sizeof *list.item, longest_first);
        list.count = list.count < MOST_STALLS ? list.count : MOST_STALLS;
    }
    return list;
}

struct peak {
    double requested_bytes;
    double reserved_bytes;
    const struct kl_earlier_peak *earlier; /* if it was higher than the window's */
};

/* An older trace has only its history, which is over all GPUs. */
static struct peak peak_by_history(const struct kl_trace *trace, struct peak peak, bool is_alone)
{
    const struct kl_history *history = &trace->history;
    if (!is_alone || !history->bucket_count)
        return (struct peak){NAN, NAN, NULL};
    for (size_t index = 0; index < history->bucket_count; index++) {
        const struct kl_history_bucket *bucket = &history->bucket[index];
        bool has_cache = kl_ran_pytorch(trace) && !kl_bypasses_cache(&trace->names);
        double live = (double)(has_cache ? bucket->most_live_bytes : bucket->most_driver_bytes);
        double held = (double)(has_cache ? bucket->most_reserved_bytes : bucket->most_driver_bytes);
        peak.requested_bytes = live > peak.requested_bytes ? live : peak.requested_bytes;
        peak.reserved_bytes = held > peak.reserved_bytes ? held : peak.reserved_bytes;
    }
    return peak;
}

/* What the window does not know, the whole run does not either. */
static struct peak peak_of(const struct kl_rule_input *input,
                           const struct kl_device_summary *device, bool is_alone)
{
    const struct kl_whole_run *whole = &input->run->whole;
    struct peak peak = {device->memory.peak_requested_bytes, device->memory.peak_reserved_bytes,
                        NULL};
    if (input->trace->wrapped && !whole->was_restated)
        return peak_by_history(input->trace, peak, is_alone);
    const struct kl_earlier_peak *tensors =
        kl_earlier_peak_of(whole, device->index, KL_INCIDENT_TENSOR_PEAK);
    const struct kl_earlier_peak *earlier =
        tensors ? tensors : kl_earlier_peak_of(whole, device->index, KL_INCIDENT_DRIVER_PEAK);
    if (!earlier)
        return peak;
    const uint64_t *field = earlier->incident.field;
    double reserved = (double)field[tensors ? KL_INCIDENT_RESERVED_BYTES : KL_INCIDENT_BYTES];
    if ((double)field[KL_INCIDENT_BYTES] > peak.requested_bytes) {
        peak.requested_bytes = (double)field[KL_INCIDENT_BYTES];
        peak.earlier = earlier;
    }
    peak.reserved_bytes = reserved > peak.reserved_bytes ? reserved : peak.reserved_bytes;
    return peak;
}

static void take_earlier_peak(struct kl_whole_run_summary *out, const struct kl_rule_input *input,
                              const struct kl_earlier_peak *earlier)
{
    struct kl_lines owners = kl_lines_of(&earlier->owners, input->sites);
    out->earlier_peak_ns = (double)kl_moment_ns(input->trace, earlier->incident.ticks);
    out->earlier_peak_step = earlier->incident.field[KL_INCIDENT_STEP];
    out->earlier_peak_owners.blamed_line_caption = "Lines that held the most at the run's peak";
    for (size_t index = 0; index < kl_shown_count(&owners); index++) {
        const double *value = owners.line[index].value;
        struct kl_metrics *metrics =
            kl_add_blamed_line(&out->earlier_peak_owners, owners.line[index].site,
                               kl_holding_text(input, value[KL_PEAK_OWNER_BYTES],
                                               value[KL_PEAK_OWNER_BLOCKS], "block"));
        kl_add_number(metrics, "live_bytes", value[KL_PEAK_OWNER_BYTES]);
        kl_add_number(metrics, "blocks", value[KL_PEAK_OWNER_BLOCKS]);
    }
}

static double count_ooms(const struct kl_rule_input *input, const struct kl_whole_run_summary *out)
{
    const struct kl_trace *trace = input->trace;
    double count = 0;
    if ((trace->wrapped && !input->run->whole.was_restated) || trace->lost[KL_LOSS_ALLOCATOR])
        return NAN;
    for (size_t index = 0; index < out->incidents[KL_OOMS].count; index++) {
        const struct kl_incident_summary *oom = &out->incidents[KL_OOMS].item[index];
        count += oom->device == out->device ? (double)oom->count : 0;
    }
    return count;
}

static bool is_fuller(struct peak one, struct peak other)
{
    return fmax(one.reserved_bytes, one.requested_bytes) >
               fmax(other.reserved_bytes, other.requested_bytes) ||
           isnan(fmax(other.reserved_bytes, other.requested_bytes));
}

const struct kl_whole_run_summary *kl_whole_run_summary_of(const struct kl_rule_input *input,
                                                           const struct kl_device_summary *devices,
                                                           size_t device_count)
{
    const struct kl_trace *trace = input->trace;
    struct kl_whole_run_summary *out = kl_arena_new(input->arena, sizeof *out);
    struct peak fullest = {NAN, NAN, NULL};
    out->peak_requested_bytes = out->peak_reserved_bytes = out->ooms = out->earlier_peak_ns = NAN;
    out->is_known = kl_has(trace, KL_WHOLE_RUN) && !trace->opens_late && !trace->closes_early;
    if (!out->is_known)
        return out;
    for (size_t index = 0; index < device_count; index++) {
        struct peak peak = peak_of(input, &devices[index], device_count == 1);
        if (is_fuller(peak, fullest)) {
            fullest = peak;
            out->device = devices[index].index;
        }
    }
    out->peak_requested_bytes = fullest.requested_bytes;
    out->peak_reserved_bytes = fullest.reserved_bytes;
    if (fullest.earlier)
        take_earlier_peak(out, input, fullest.earlier);
    for (unsigned group = 0; group < KL_INCIDENT_GROUPS; group++)
        out->incidents[group] = list_of(input, group);
    out->ooms = count_ooms(input, out);
    return out;
}
