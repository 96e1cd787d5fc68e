#include "decoder/findings/common.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_SHOWN_SHARE 0.005

enum {
    /* An error handler may launch a few kernels on its way out. */
    CARRIED_ON_LAUNCHES = 64
};

struct kl_pace kl_pace_of(const struct kl_model *model)
{
    const struct kl_steady *steady = &model->steady;
    if (!steady->steady_steps || 2 * steady->stepped_ns < steady->steady_ns)
        return (struct kl_pace){false, KL_SECOND, "a second"};
    return (struct kl_pace){true, (double)steady->stepped_ns / (double)steady->steady_steps,
                            "a step"};
}

const char *kl_time_gain_text(const struct kl_inquiry *inquiry, double share)
{
    struct kl_pace pace = kl_pace_of(inquiry->model);
    if (!pace.stepped)
        return kl_format(inquiry->arena, "%s of the time", kl_percent(share).text);
    return kl_format(inquiry->arena, "%s of an average step of %s", kl_time(share * pace.ns).text,
                     kl_time(pace.ns).text);
}

void kl_add_rate(struct kl_arena *arena, struct kl_metrics *metrics, const char *name,
                 double per_ns, struct kl_pace pace)
{
    kl_add_number(metrics, kl_format(arena, "%s_per_step", name),
                  pace.stepped ? per_ns * pace.ns : NAN);
    kl_add_number(metrics, kl_format(arena, "%s_per_second", name), per_ns * KL_SECOND);
}

bool kl_persists(const struct kl_model *model, int64_t latest_ns)
{
    return 2 * (model->last_work_ns - latest_ns) <= model->steady.steady_ns;
}

bool kl_ended_at(const struct kl_model *model, const struct kl_refusal *refusal)
{
    uint64_t work = model->counts.launches + model->counts.graph_launches;
    return refusal->happened && model->trace->exit_status != 0 &&
           model->steady.steps == refusal->steps_before &&
           work - refusal->work_before < CARRIED_ON_LAUNCHES;
}

double kl_cap_bytes(const struct kl_inquiry *inquiry)
{
    const struct kl_device *card = kl_device(&inquiry->model->trace->names, inquiry->device_index);
    const char *settings = kl_settings(inquiry->model);
    const char *setting = settings ? strstr(settings, "per_process_memory_fraction:") : NULL;
    double fraction = inquiry->device->memory_fraction;
    if (!(fraction > 0) && setting)
        fraction = strtod(strchr(setting, ':') + 1, NULL);
    bool is_capped = fraction > 0 && fraction < 1 && card && card->total_bytes;
    return is_capped ? fraction * (double)card->total_bytes : INFINITY;
}

static void add_bytes(struct kl_arena *arena, struct kl_exhibit *exhibit, const char *label,
                      uint64_t bytes, const char *remark)
{
    kl_add_row(exhibit, label, kl_keep(arena, kl_bytes(bytes).text), remark);
}

void kl_exhibit_ledger(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                       const char *when, struct kl_exhibit *exhibit)
{
    struct kl_arena *arena = inquiry->arena;
    const struct kl_ledger *ledger = &moment->ledger;
    exhibit->caption = kl_format(arena, "%s (GPU %u, %s into the run)", when, inquiry->device_index,
                                 kl_time((double)moment->ns).text);
    add_bytes(arena, exhibit, "live tensors", ledger->live_bytes + ledger->rounding_bytes, NULL);
    if (ledger->pending_bytes)
        add_bytes(arena, exhibit, "freed, awaiting a stream", ledger->pending_bytes, NULL);
    if (inquiry->device->cache.reports_only) {
        add_bytes(arena, exhibit, "reserved, not in use",
                  ledger->reserved_bytes - kl_used_bytes(ledger), NULL);
    } else {
        add_bytes(arena, exhibit, "stranded", ledger->stranded_bytes,
                  "free, in segments that live tensors pin");
        add_bytes(arena, exhibit, "reusable cache", ledger->reusable_bytes, "whole free segments");
    }
    if (ledger->private_bytes)
        add_bytes(arena, exhibit, "free in graph pools", ledger->private_bytes, NULL);
    add_bytes(arena, exhibit, "= reserved by PyTorch", ledger->reserved_bytes,
              isfinite(kl_cap_bytes(inquiry))
                  ? kl_format(arena, "the memory fraction allows %s",
                              kl_bytes((uint64_t)kl_cap_bytes(inquiry)).text)
                  : NULL);
    if (moment->device_free_bytes != KL_UNKNOWN)
        add_bytes(arena, exhibit, "free on the device", moment->device_free_bytes, NULL);
}

static double summed(const struct kl_table *tally, unsigned value)
{
    double sum = 0;
    for (size_t index = 0; index < tally->count; index++)
        sum += ((const struct kl_tally_row *)kl_table_at(tally, index))->value[value];
    return sum;
}

static void add_share(const struct kl_inquiry *inquiry, struct kl_exhibit *exhibit,
                      const char *label, double share)
{
    struct kl_pace pace = kl_pace_of(inquiry->model);
    kl_add_row(exhibit, label, kl_keep(inquiry->arena, kl_percent(share).text),
               pace.stepped && share >= LEAST_SHOWN_SHARE
                   ? kl_format(inquiry->arena, "%s a step", kl_time(share * pace.ns).text)
                   : NULL);
}

void kl_exhibit_time(const struct kl_inquiry *inquiry, struct kl_exhibit *exhibit)
{
    const struct kl_steady *steady = &inquiry->model->steady;
    const struct kl_device_model *device = inquiry->device;
    exhibit->caption =
        steady->steady_steps
            ? kl_format(inquiry->arena, "Steady state (GPU %u, %s steps: median %s, p95 %s)",
                        inquiry->device_index, kl_number((double)steady->steady_steps).text,
                        kl_time(kl_step_quantile_ns(steady, 0.5)).text,
                        kl_time(kl_step_quantile_ns(steady, 0.95)).text)
            : kl_format(inquiry->arena, "Steady state (GPU %u, %s; no optimizer steps)",
                        inquiry->device_index, kl_time((double)steady->steady_ns).text);
    double busy = kl_busy_share(&device->issuing);
    if (busy < 0 || !steady->steady_ns) {
        kl_add_row(exhibit, "GPU busy", "unknown", "too few counter samples");
        return;
    }
    const struct kl_issue_windows *windows = &device->issuing.sampled;
    double launches = fmin(summed(&windows->kept, KL_EXPOSED_NS) / windows->total_ns, 1 - busy);
    double cycles_ns = 0;
    for (unsigned cause = 0; cause < KL_CYCLE_CAUSES; cause++)
        cycles_ns += summed(&device->cycles.kept[cause], KL_CYCLE_NS);
    double allocator = fmin(cycles_ns / (double)steady->steady_ns, 1 - busy - launches);
    add_share(inquiry, exhibit, "GPU busy", busy);
    add_share(inquiry, exhibit, "idle: issuing launches", launches);
    add_share(inquiry, exhibit, "idle: driver allocations", allocator);
    add_share(inquiry, exhibit, "idle: unexplained", fmax(1 - busy - launches - allocator, 0));
}

const char *kl_site_text(struct kl_arena *arena, const struct kl_site *site)
{
    const char *where = kl_where(arena, &site->place);
    if (site->backward_node)
        return kl_format(arena, "%s (%s)", where, site->backward_node);
    if (site->inside.file)
        return kl_format(arena, "%s (in %s)", where, kl_where(arena, &site->inside));
    return where;
}
