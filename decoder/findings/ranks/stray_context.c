/* Ranks that hold a context, and perhaps a cache, on another rank's GPU and do no work there. Each
 * rank may number the devices in its own way, so they are joined by UUID. */
#include <math.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"

/* Loading a checkpoint to the wrong device takes a few kernels too. */
#define MOST_WORK_SHARE 0.01

enum {
    MOST_LAUNCHES = 1000
};

struct gpu {
    uint64_t key;
    const struct kl_summary *owner; /* NULL if no rank works there */
    const struct kl_device_summary *owned;
    struct kl_process_set strays;
    const struct kl_device_summary *largest;
    double bytes;
    bool lacks_contexts; /* no sample says what those take */
};

static struct gpu *gpu_of(struct kl_table *gpus, const struct kl_device_summary *device)
{
    return kl_table_get(gpus, kl_hash_bytes(0, device->uuid, strlen(device->uuid)));
}

static double bytes_of(const struct kl_device_summary *device)
{
    return fmax(fmax(device->memory.peak_process_bytes, device->memory.peak_driver_bytes), 0);
}

static void note_rank(const struct kl_ranks *ranks, size_t place, struct kl_table *gpus)
{
    const struct kl_summary *process = kl_member(ranks, place);
    const struct kl_device_summary *home = kl_main_device(process);
    for (const struct kl_device_summary *device = process->device;
         device < process->device + process->device_count; device++) {
        if (!device->uuid || !*device->uuid || !home->launches)
            continue;
        struct gpu *gpu = gpu_of(gpus, device);
        if (device == home) {
            gpu->owner = process;
            gpu->owned = device;
        } else if (device->launches <= MOST_LAUNCHES && device->memory.holds_context &&
                   !device->works_steadily &&
                   (double)device->launches <= MOST_WORK_SHARE * (double)home->launches) {
            gpu->strays =
                gpu->strays.item ? gpu->strays : kl_new_process_set(ranks->arena, ranks->processes);
            gpu->strays.item[gpu->strays.count++] = ranks->members.item[place];
            gpu->bytes += bytes_of(device);
            gpu->lacks_contexts |= isnan(device->memory.peak_process_bytes);
            if (!gpu->largest || bytes_of(device) > bytes_of(gpu->largest))
                gpu->largest = device;
        }
    }
}

static void report(const struct kl_ranks *ranks, const struct gpu *gpu)
{
    struct kl_arena *arena = ranks->arena;
    size_t owner = (size_t)(gpu->owner - ranks->processes->item);
    const char *who = kl_process_set_text(ranks->arena, ranks->processes, gpu->strays, false);
    const char *whose = kl_process_set_text(ranks->arena, ranks->processes,
                                            (struct kl_process_set){&owner, 1}, false);
    const char *where = kl_site_text(arena, &gpu->largest->memory.first_site);
    bool are_many = gpu->strays.count > 1;
    const char *size = kl_keep(arena, kl_bytes_clamped(gpu->bytes).text);
    if (gpu->lacks_contexts)
        size = gpu->bytes > 0 ? kl_format(arena, "%s and a context each", size) : "a context each";
    struct kl_finding *finding = kl_add_rank_finding(ranks, KL_WARNING, gpu->strays, "other-gpu");
    finding->device = gpu->largest->index;
    finding->gain_share = fmax(gpu->bytes / gpu->owned->memory.total_bytes, 0);
    finding->site = gpu->largest->memory.first_site;
    finding->brief =
        kl_format(arena, "%s hold%s memory on the GPU of %s", who, are_many ? "" : "s", whose);
    finding->title = kl_format(arena,
                               "Stray context: %s hold%s %s on the GPU of %s, first touched at %s, "
                               "and do%s no work there.",
                               who, are_many ? "" : "s", size, whose, where, are_many ? "" : "es");
    finding->advice =
        kl_format(arena,
                  "Call torch.cuda.set_device(local_rank) before %s; if that line loads "
                  "a checkpoint, give it map_location=\"cpu\". Frees %s on that GPU.",
                  where, size);
    kl_add_number(&finding->metrics, "gain_bytes", gpu->bytes > 0 ? gpu->bytes : NAN);
    kl_add_flag(&finding->metrics, "includes_contexts", !gpu->lacks_contexts);
    kl_add_text(&finding->metrics, "uuid", gpu->owned->uuid);
    kl_add_number(&finding->metrics, "owner_rank",
                  gpu->owner->rank < 0 ? NAN : (double)gpu->owner->rank);
}

struct kl_check kl_check_stray_context(const struct kl_ranks *ranks)
{
    struct kl_table gpus = KL_TABLE_OF(struct gpu);
    struct kl_check check = {KL_CLEAN, ""};
    for (size_t place = 0; place < ranks->members.count; place++)
        note_rank(ranks, place, &gpus);
    for (size_t index = 0; index < gpus.count; index++) {
        const struct gpu *gpu = kl_table_at(&gpus, index);
        if (gpu->owner && gpu->strays.count) {
            report(ranks, gpu);
            check.status = KL_FOUND;
        }
    }
    if (!gpus.count)
        check = (struct kl_check){KL_NOTHING_TO_CHECK, "these files do not say which GPU is which; "
                                                       "record the job with `kernalin run`"};
    kl_table_free(&gpus);
    return check;
}
