#include "libkernalin/sampling/stalls/calls.h"

#include <string.h>

#include "libkernalin/format/record.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/handoff.h"

/* A block may be reused while it is read. Its serial number then changes, and the result is
 * dropped. */
#define READS_STAGING __attribute__((no_sanitize("thread"), noinline))

struct follower {
    uint32_t thread;
    bool launches;
    uint64_t first_block;
    uint64_t block;  /* the next record to read is in this one of the writer's blocks, */
    uint32_t offset; /* and here */
    uint64_t called_ticks;
};

struct scan {
    struct kl_calls calls;
    bool has_launch;
    uint32_t offset;
};

static struct {
    uint32_t first_thread;
    struct follower follower[KL_MAX_WRITERS];
} * self;

bool kl_calls_open(uint32_t first_thread)
{
    self = kl_pages(sizeof *self);
    if (self)
        self->first_thread = first_thread;
    return self != NULL;
}

static void add_calls(struct kl_calls *calls, struct kl_calls more)
{
    calls->is_inside |= more.is_inside;
    if (more.begin_ticks && (!calls->begin_ticks || more.begin_ticks < calls->begin_ticks))
        calls->begin_ticks = more.begin_ticks;
    if (more.end_ticks > calls->end_ticks)
        calls->end_ticks = more.end_ticks;
}

static bool is_driver_call(unsigned kind)
{
    return kind <= KL_DRIVER_FREE || kind == KL_CONTEXT || kind == KL_IPC;
}

static READS_STAGING bool scan_block(uint64_t reference, struct scan *scan)
{
    const struct kl_block *block = &kl_file.blocks[reference % KL_MAX_STAGING_BLOCKS];
    uint32_t open_mark = kl_block_open_mark(block);
    uint32_t used = kl_block_used(block);
    bool is_open = open_mark == used + 1;
    while (scan->offset < used + is_open &&
           scan->offset <= KL_BLOCK_DATA_BYTES - KL_RECORD_HEAD_BYTES) {
        const volatile struct kl_record *record = (const void *)(block->data + scan->offset);
        uint64_t ticks = record->ticks;
        scan->has_launch |= kl_is_launch(record->kind, record->op);
        if (scan->offset == used) {
            add_calls(&scan->calls, (struct kl_calls){.is_inside = true, .begin_ticks = ticks});
            break;
        }
        if (is_driver_call(record->kind))
            add_calls(&scan->calls, (struct kl_calls){false, ticks - record->duration, ticks});
        scan->offset += (uint32_t)kl_record_bytes(record->field_count);
    }
    return kl_block_still_has_serial(block, reference / KL_MAX_STAGING_BLOCKS);
}

/* Records that were gone before they could be read are taken for calls at any time since the
 * previous poll, which is what `unseen` says. */
static struct kl_calls follow(const struct kl_writer *writer, struct follower *follower,
                              struct kl_calls unseen)
{
    struct kl_calls calls = {0};
    uint64_t count = atomic_load(&writer->block_count);
    if (count - follower->block > KL_RECENT_BLOCKS / 2) {
        follower->block = count - KL_RECENT_BLOCKS / 2;
        follower->offset = 0;
        calls = unseen;
    }
    for (; follower->block < count; follower->block++, follower->offset = 0) {
        struct scan scan = {.offset = follower->offset};
        bool is_whole =
            scan_block(atomic_load(&writer->recent[follower->block % KL_RECENT_BLOCKS]), &scan) &&
            atomic_load(&writer->block_count) - follower->block < KL_RECENT_BLOCKS;
        add_calls(&calls, is_whole ? scan.calls : unseen);
        follower->launches |= is_whole && scan.has_launch;
        follower->offset = is_whole ? scan.offset : 0;
        if (follower->block + 1 == count)
            break;
    }
    return calls;
}

static bool is_watched(const struct follower *follower)
{
    return follower->thread && (follower->launches || follower->thread == self->first_thread);
}

struct kl_calls kl_calls_poll(uint64_t previous_poll_ticks, uint64_t now_ticks)
{
    struct kl_calls all = {0};
    struct kl_calls unseen = {false, previous_poll_ticks, now_ticks};
    uint32_t count = 0;
    const struct kl_writer *writers = kl_writers(&count);
    for (uint32_t index = 0; index < count; index++) {
        struct follower *follower = &self->follower[index];
        uint32_t thread = atomic_load(&writers[index].thread);
        uint64_t first_block = atomic_load(&writers[index].first_block);
        /* A thread that has exited is followed once more, for its last calls. */
        bool is_same = first_block == follower->first_block && follower->thread;
        if (!is_same && !thread && first_block == follower->first_block)
            continue;
        if (!is_same)
            *follower = (struct follower){
                .thread = thread, .first_block = first_block, .block = first_block};
        struct kl_calls calls = follow(&writers[index], follower, unseen);
        if (calls.begin_ticks && (follower->launches || is_watched(follower))) {
            follower->called_ticks = calls.end_ticks ? calls.end_ticks : now_ticks;
            add_calls(&all, calls);
        }
        follower->thread = thread;
    }
    return all;
}

bool kl_launcher_has_called_since_poll(const struct kl_launcher *launcher)
{
    uint32_t count = 0;
    struct follower ahead = self->follower[launcher->writer - kl_writers(&count)];
    return follow(launcher->writer, &ahead, (struct kl_calls){.begin_ticks = 1}).begin_ticks != 0;
}

static uint64_t rank_of(const struct follower *follower)
{
    return follower->thread == self->first_thread ? UINT64_MAX : follower->called_ticks;
}

unsigned kl_latest_launchers(struct kl_launcher *launchers, unsigned most)
{
    uint32_t count = 0;
    const struct kl_writer *writers = kl_writers(&count);
    unsigned found = 0;
    for (uint32_t index = 0; index < count; index++) {
        const struct follower *follower = &self->follower[index];
        if (!is_watched(follower))
            continue;
        unsigned place = found;
        for (; place &&
               rank_of(&self->follower[launchers[place - 1].writer - writers]) < rank_of(follower);
             place--) {
            if (place < most)
                launchers[place] = launchers[place - 1];
        }
        if (place < most)
            launchers[place] = (struct kl_launcher){&writers[index], follower->thread,
                                                    atomic_load(&writers[index].pthread),
                                                    follower->thread == self->first_thread};
        found += found < most;
    }
    return found;
}
