#include "decoder/findings/ranks/collective_match.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/wording.h"

#define UNFLUSHED_NS (300 * KL_MS)

enum {
    /* Ranks of a pipeline launch different collectives all along. Those that are known only by
     * their launch are taken for one sequence if this many of them agree. */
    LEAST_AGREED = 2,
};

/* One rank's calls on one communicator, by number. */
struct sequence {
    size_t process;
    KL_LIST(const struct kl_collective_entry *) entries;
};

struct communicator {
    uint64_t key;
    uint32_t ranks;
    bool is_ambiguous; /* some process holds several of its ranks, or has gaps */
    KL_LIST(struct sequence) sequences;
};

static void add_entry(struct kl_table *communicators, size_t process,
                      const struct kl_collective_entry *entry)
{
    struct communicator *communicator = kl_table_get(communicators, entry->call.communicator);
    size_t count = communicator->sequences.count;
    if (!count || communicator->sequences.item[count - 1].process != process)
        *KL_PUSH(&communicator->sequences) = (struct sequence){.process = process};
    struct sequence *sequence = &communicator->sequences.item[communicator->sequences.count - 1];
    size_t known = sequence->entries.count;
    uint64_t last = known ? sequence->entries.item[known - 1]->call.number : 0;
    communicator->is_ambiguous |= entry->call.number <= last;
    communicator->ranks = entry->call.ranks;
    /* After lost events only the latest unbroken run is of use. */
    if (entry->call.number != last + 1)
        sequence->entries.count = 0;
    *KL_PUSH(&sequence->entries) = entry; /* NOLINT(bugprone-sizeof-expression): of pointers */
}

static struct kl_table gather(const struct kl_ranks *ranks)
{
    struct kl_table communicators = KL_TABLE_OF(struct communicator);
    for (size_t place = 0; place < ranks->members.count; place++) {
        const struct kl_rank_summary *rank = &kl_member(ranks, place)->as_rank;
        for (size_t index = 0; index < rank->collective_count; index++) {
            if (rank->collective[index].call.communicator != KL_BY_LAUNCH || rank->numbers_launches)
                add_entry(&communicators, ranks->members.item[place], &rank->collective[index]);
        }
    }
    return communicators;
}

static void free_communicators(struct kl_table *communicators)
{
    for (size_t index = 0; index < communicators->count; index++) {
        struct communicator *communicator = kl_table_at(communicators, index);
        for (size_t place = 0; place < communicator->sequences.count; place++)
            free((void *)communicator->sequences.item[place].entries.item);
        free(communicator->sequences.item);
    }
    kl_table_free(communicators);
}

static uint64_t first_number(const struct sequence *sequence)
{
    return sequence->entries.item[0]->call.number;
}

static uint64_t last_number(const struct sequence *sequence)
{
    return first_number(sequence) + sequence->entries.count - 1;
}

static const struct kl_collective_entry *entry_at(const struct sequence *sequence, uint64_t number)
{
    uint64_t index = number - first_number(sequence);
    return index < sequence->entries.count ? sequence->entries.item[index] : NULL;
}

/* Only a reduction reads the elements. */
static bool agree(const struct kl_collective_entry *one, const struct kl_collective_entry *other)
{
    unsigned op = one->call.op;
    bool reduces = op == KL_NCCL_ALL_REDUCE || op == KL_NCCL_REDUCE_SCATTER || op == KL_NCCL_REDUCE;
    if (one->call.communicator == KL_BY_LAUNCH)
        return strcmp(one->name, other->name) == 0 &&
               (one->site->key == other->site->key || !one->site->key || !other->site->key);
    return op == other->call.op && one->call.bytes == other->call.bytes &&
           one->call.root == other->call.root && (!reduces || one->call.type == other->call.type);
}

/* The entry that most ranks have at that number, if any has another. */
static const struct kl_collective_entry *disputed(const struct communicator *communicator,
                                                  uint64_t number)
{
    const struct kl_collective_entry *leader = NULL;
    size_t votes = 0;
    bool differs = false;
    for (size_t place = 0; place < communicator->sequences.count; place++) {
        const struct kl_collective_entry *entry =
            entry_at(&communicator->sequences.item[place], number);
        if (!entry)
            continue;
        differs |= leader && !agree(leader, entry);
        leader = votes ? leader : entry;
        votes = agree(leader, entry) ? votes + 1 : votes - 1;
    }
    return differs ? leader : NULL;
}

static struct kl_mismatch split(const struct kl_ranks *ranks,
                                const struct communicator *communicator,
                                const struct kl_collective_entry *usual)
{
    struct kl_mismatch found = {usual, NULL, kl_new_process_set(ranks->arena, ranks->processes),
                                kl_new_process_set(ranks->arena, ranks->processes), false};
    for (size_t place = 0; place < communicator->sequences.count; place++) {
        const struct sequence *sequence = &communicator->sequences.item[place];
        const struct kl_collective_entry *entry = entry_at(sequence, usual->call.number);
        if (!entry)
            continue;
        struct kl_process_set *side = agree(usual, entry) ? &found.usual_ones : &found.odd_ones;
        side->item[side->count++] = sequence->process;
        found.odd = found.odd || side == &found.usual_ones ? found.odd : entry;
    }
    found.is_tie = found.usual_ones.count <= found.odd_ones.count;
    return found;
}

/* A difference that some sync has since got past did no harm. */
static bool is_pending(const struct kl_ranks *ranks, const struct communicator *communicator,
                       uint64_t number)
{
    for (size_t place = 0; place < communicator->sequences.count; place++) {
        const struct sequence *sequence = &communicator->sequences.item[place];
        const struct kl_collective_entry *entry = entry_at(sequence, number);
        if (entry && entry->call.ns < ranks->processes->item[sequence->process].as_rank.synced_ns)
            return false;
    }
    return true;
}

struct span {
    uint64_t first; /* that every rank still has */
    uint64_t lowest_last;
    uint64_t highest_last;
};

static struct span span_of(const struct communicator *communicator)
{
    struct span span = {0, UINT64_MAX, 0};
    for (size_t place = 0; place < communicator->sequences.count; place++) {
        const struct sequence *sequence = &communicator->sequences.item[place];
        uint64_t last = last_number(sequence);
        span.first = first_number(sequence) > span.first ? first_number(sequence) : span.first;
        span.lowest_last = last < span.lowest_last ? last : span.lowest_last;
        span.highest_last = last > span.highest_last ? last : span.highest_last;
    }
    return span;
}

static const struct kl_collective_entry *first_disputed(const struct kl_ranks *ranks,
                                                        const struct communicator *communicator)
{
    struct span span = span_of(communicator);
    size_t agreed = 0;
    for (uint64_t number = span.first; number - span.first < KL_KEPT_COLLECTIVES; number++) {
        const struct kl_collective_entry *usual = disputed(communicator, number);
        if (usual && (communicator->key != KL_BY_LAUNCH ||
                      (agreed >= LEAST_AGREED && is_pending(ranks, communicator, number))))
            return usual;
        agreed = usual ? 0 : agreed + 1;
    }
    return NULL;
}

struct kl_mismatch kl_find_mismatch(const struct kl_ranks *ranks, bool with_launches)
{
    struct kl_table communicators = gather(ranks);
    struct kl_mismatch first = {0};
    double first_ns = INFINITY;
    for (size_t index = 0; index < communicators.count; index++) {
        const struct communicator *communicator = kl_table_at(&communicators, index);
        bool is_by_launch = communicator->key == KL_BY_LAUNCH;
        const struct kl_collective_entry *usual =
            communicator->is_ambiguous || (is_by_launch && !with_launches)
                ? NULL
                : first_disputed(ranks, communicator);
        if (!usual)
            continue;
        struct kl_mismatch found = split(ranks, communicator, usual);
        if (!found.odd)
            continue;
        double ns = (double)ranks->processes->item[found.odd_ones.item[0]].run.origin_ns +
                    (double)found.odd->call.ns;
        if (ns < first_ns) {
            first = found;
            first_ns = ns;
        }
    }
    free_communicators(&communicators);
    return first;
}

static bool is_one_sequence(const struct communicator *communicator, struct span span)
{
    if (communicator->is_ambiguous || communicator->key != KL_BY_LAUNCH)
        return !communicator->is_ambiguous;
    for (uint64_t back = 0; back < LEAST_AGREED; back++) {
        if (span.lowest_last < span.first + back || disputed(communicator, span.lowest_last - back))
            return false;
    }
    return true;
}

static const struct kl_collective_entry *any_entry(const struct communicator *communicator,
                                                   uint64_t number)
{
    const struct kl_collective_entry *entry = NULL;
    for (size_t place = 0; place < communicator->sequences.count && !entry; place++)
        entry = entry_at(&communicator->sequences.item[place], number);
    return entry;
}

static void keep_earlier(const struct kl_collective_entry **kept,
                         const struct kl_collective_entry *entry)
{
    if (entry && (!*kept || entry->call.ns < (*kept)->call.ns))
        *kept = entry;
}

/* Whether a collective that its trace lacks is one that it did not enter. Where events are staged
 * in memory, a kill from outside takes the last of them with it. */
static bool shows_every_call(const struct kl_summary *process)
{
    const struct kl_end_summary *end = &process->end;
    return end->is_seen_whole &&
           (process->identity.durability == KL_DURABLE_ON_RETURN ||
            end->ending != KL_ENDED_KILLED || end->signal || end->quiet_ns >= UNFLUSHED_NS);
}

/* A rank with no call at all on a communicator of all the ranks has missed its first. */
static bool note_strangers(const struct kl_ranks *ranks, const struct communicator *communicator,
                           struct kl_arrival *arrivals)
{
    size_t next = 0;
    bool has_any = false;
    for (size_t place = 0;
         communicator->ranks == ranks->members.count && place < ranks->members.count; place++) {
        size_t process = ranks->members.item[place];
        if (next < communicator->sequences.count &&
            communicator->sequences.item[next].process == process) {
            next++;
        } else if (!kl_member(ranks, place)->coverage.wrapped &&
                   shows_every_call(kl_member(ranks, place))) {
            keep_earlier(&arrivals[process].missed, any_entry(communicator, 1));
            has_any = true;
        }
    }
    return has_any;
}

struct kl_arrival *kl_find_arrivals(const struct kl_ranks *ranks)
{
    struct kl_arrival *arrivals =
        kl_arena_new(ranks->arena, ranks->processes->count * sizeof *arrivals);
    struct kl_table communicators = gather(ranks);
    for (size_t index = 0; index < communicators.count; index++) {
        const struct communicator *communicator = kl_table_at(&communicators, index);
        struct span span = span_of(communicator);
        if (!is_one_sequence(communicator, span))
            continue;
        uint64_t met = note_strangers(ranks, communicator, arrivals) ? 0 : span.lowest_last;
        for (size_t place = 0; place < communicator->sequences.count; place++) {
            const struct sequence *sequence = &communicator->sequences.item[place];
            if (last_number(sequence) < span.highest_last &&
                shows_every_call(&ranks->processes->item[sequence->process]))
                keep_earlier(&arrivals[sequence->process].missed,
                             any_entry(communicator, last_number(sequence) + 1));
            keep_earlier(&arrivals[sequence->process].unmet, entry_at(sequence, met + 1));
        }
    }
    free_communicators(&communicators);
    return arrivals;
}

const struct kl_collective_entry *kl_running_collective(const struct kl_summary *process)
{
    const struct kl_rank_summary *rank = &process->as_rank;
    int64_t launched_ns = process->end.blockage->collective_ns;
    for (size_t index = rank->collective_count; launched_ns && index--;) {
        if (rank->collective[index].call.ns <= launched_ns)
            return &rank->collective[index];
    }
    return NULL;
}

const char *kl_collective_text(struct kl_arena *arena, const struct kl_collective_entry *entry)
{
    enum {
        MOST_NAME_BYTES = 40
    };
    const char *where = kl_where(arena, &entry->site->place);
    if (entry->call.communicator == KL_BY_LAUNCH)
        return kl_format(arena, "%s at %s", kl_clip(arena, entry->name, MOST_NAME_BYTES), where);
    return kl_format(arena, "%s #%llu (%s) at %s", entry->name,
                     (unsigned long long)entry->call.number, kl_bytes(entry->call.bytes).text,
                     where);
}

void kl_add_collective_metrics(struct kl_arena *arena, const struct kl_collective_entry *entry,
                               struct kl_metrics *metrics)
{
    bool is_recorded = entry && entry->call.communicator != KL_BY_LAUNCH;
    kl_add_text(metrics, "collective", entry ? entry->name : NULL);
    kl_add_text(metrics, "communicator",
                is_recorded
                    ? kl_format(arena, "0x%llx", (unsigned long long)entry->call.communicator)
                    : NULL);
    kl_add_number(metrics, "sequence_number", is_recorded ? (double)entry->call.number : NAN);
    kl_add_number(metrics, "collective_bytes", is_recorded ? (double)entry->call.bytes : NAN);
}
