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

struct card {
    uint64_t key;
    const struct kl_summary *owner; /* NULL if no rank works there */
    const struct kl_device_summary *owned;
    struct kl_process_set strays;
    const struct kl_device_summary *largest;
    double bytes;
    bool lacks_contexts; /* no sample says what those take */
};

static struct card *card_of(struct kl_table *cards, const struct kl_device_summary *device)
{
    return kl_table_get(cards, kl_hash_bytes(0, device->uuid, strlen(device->uuid)));
}

static double bytes_of(const struct kl_device_summary *device)
{
    return fmax(fmax(device->memory.peak_process_bytes, device->memory.peak_driver_bytes), 0);
}

static void note_rank(const struct kl_ranks *ranks, size_t place, struct kl_table *cards)
{
    const struct kl_summary *process = kl_member(ranks, place);
    const struct kl_device_summary *home = kl_main_device(process);
    for (const struct kl_device_summary *device = process->device;
         device < process->device + process->device_count; device++) {
        if (!device->uuid || !*device->uuid || !home->launches)
            continue;
        struct card *card = card_of(cards, device);
        if (device == home) {
            card->owner = process;
            card->owned = device;
        } else if (device->launches <= MOST_LAUNCHES && device->memory.holds_context &&
                   !device->works_steadily &&
                   (double)device->launches <= MOST_WORK_SHARE * (double)home->launches) {
            card->strays = card->strays.item ? card->strays
                                             : kl_new_process_set(ranks->arena, ranks->processes);
            card->strays.item[card->strays.count++] = ranks->members.item[place];
            card->bytes += bytes_of(device);
            card->lacks_contexts |= isnan(device->memory.peak_process_bytes);
            if (!card->largest || bytes_of(device) > bytes_of(card->largest))
                card->largest = device;
        }
    }
}

static void report(const struct kl_ranks *ranks, const struct card *card)
{
    struct kl_arena *arena = ranks->arena;
    size_t owner = (size_t)(card->owner - ranks->processes->item);
    const char *who = kl_process_set_text(ranks->arena, ranks->processes, card->strays, false);
    const char *whose = kl_process_set_text(ranks->arena, ranks->processes,
                                            (struct kl_process_set){&owner, 1}, false);
    const char *where = kl_site_text(arena, &card->largest->memory.first_site);
    bool are_many = card->strays.count > 1;
    const char *size = kl_keep(arena, kl_bytes_clamped(card->bytes).text);
    if (card->lacks_contexts)
        size = card->bytes > 0 ? kl_format(arena, "%s and a context each", size) : "a context each";
    struct kl_finding *finding = kl_add_rank_finding(ranks, KL_WARNING, card->strays, "other-gpu");
    finding->device = card->largest->index;
    finding->gain_share = fmax(card->bytes / card->owned->memory.total_bytes, 0);
    finding->site = card->largest->memory.first_site;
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
    kl_add_number(&finding->metrics, "gain_bytes", card->bytes > 0 ? card->bytes : NAN);
    kl_add_flag(&finding->metrics, "includes_contexts", !card->lacks_contexts);
    kl_add_text(&finding->metrics, "uuid", card->owned->uuid);
    kl_add_number(&finding->metrics, "owner_rank",
                  card->owner->rank < 0 ? NAN : (double)card->owner->rank);
}

struct kl_check kl_check_stray_context(const struct kl_ranks *ranks)
{
    struct kl_table cards = KL_TABLE_OF(struct card);
    struct kl_check check = {KL_CLEAN, ""};
    for (size_t place = 0; place < ranks->members.count; place++)
        note_rank(ranks, place, &cards);
    for (size_t index = 0; index < cards.count; index++) {
        const struct card *card = kl_table_at(&cards, index);
        if (card->owner && card->strays.count) {
            report(ranks, card);
            check.status = KL_FOUND;
        }
    }
    if (!cards.count)
        check = (struct kl_check){KL_NOTHING_TO_CHECK, "these files do not say which GPU is which; "
                                                       "record the job with `kernalin run`"};
    kl_table_free(&cards);
    return check;
}
