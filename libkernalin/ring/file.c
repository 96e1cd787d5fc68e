#include "libkernalin/ring/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/filesystem.h"
#include "libkernalin/format/seal.h"
#include "libkernalin/host.h"
#include "libkernalin/job.h"
#include "libkernalin/ring/fault_guard.h"
#include "libkernalin/ring/folder.h"

/* No thread of the host's waits for a file system for longer than these. */
#define MAKING_NS (5 * KL_SECOND)
#define PUBLISHING_NS (200 * KL_MS)
#define NAP_NS (KL_MS / 10)

enum {
    FIRST_RESERVED_BLOCKS = 14, /* with the header, 64 KiB */
    RESERVED_FACTOR = 4,
};

struct kl_file kl_file;

static char path[PATH_MAX];
static int descriptor = -1;
static struct stat created;
static _Atomic uint64_t flushed_ending;
static uint64_t file_bytes; /* as we last left it */
static uint32_t reserved_blocks;
static bool is_damaged;

enum making {
    MAKING,
    MADE,
    FAILED,
    GIVEN_UP,
};

static struct {
    _Atomic int state;
    const struct kl_config *config;
    struct kl_identity identity;
    struct kl_job job;
} maker;

static size_t front_bytes(void)
{
    return KL_STAGING_OFFSET + (size_t)kl_file.block_count * KL_STAGING_BLOCK_BYTES;
}

/* The header has a mapping of its own, before that of the whole front. With pages of over 8 KiB it
 * would otherwise share one with blocks, which could then not be taken away at exit. */
static size_t header_mapping_bytes(void)
{
    return (size_t)getpagesize() > KL_STAGING_OFFSET ? (size_t)getpagesize() : KL_STAGING_OFFSET;
}

static size_t mapping_bytes(void)
{
    return header_mapping_bytes() + front_bytes();
}

static int open_high(int flags)
{
    int high = kl_open_high(path, flags | O_RDWR | O_NOFOLLOW);
    if (high >= 0)
        flock(high, LOCK_EX | LOCK_NB); /* see folder.h */
    return high;
}

/* Opens the file again if the host has closed our descriptor. */
static bool check_descriptor(void)
{
    if (kl_is_descriptor_of(descriptor, &created))
        return true;
    descriptor = open_high(0);
    if (descriptor < 0)
        return false;
    if (kl_is_descriptor_of(descriptor, &created))
        return true;
    close(descriptor);
    descriptor = -1;
    errno = ESTALE;
    return false;
}

static void make_folders(const char *folder)
{
    snprintf(path, sizeof path, "%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO);
        *slash = '/';
    }
}

static void choose_path(const char *folder, const struct kl_identity *identity)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.32s-%.32s-%u-%08x" KL_FILE_SUFFIX, identity->program,
             identity->host, identity->pid, (uint32_t)identity->file_id);
    for (char *at = name; *at; at++) {
        if (!strchr(plain, *at) || (at == name && (*at == '.' || *at == '-')))
            *at = '_';
    }
    snprintf(path, sizeof path, "%.*s/%s", (int)(sizeof path - sizeof name - 2), folder, name);
}

static void plan_layout(const struct kl_config *config)
{
    struct statfs filesystem;
    kl_file.block_count = kl_staging_blocks_for(config->cap_bytes);
    kl_file.mapped = !config->stage_in_memory && fstatfs(descriptor, &filesystem) == 0 &&
                     kl_durability_of(&filesystem) == KL_DURABLE_ON_RETURN;
}

static bool reserve(uint32_t blocks)
{
    reserved_blocks = blocks < kl_file.block_count ? blocks : kl_file.block_count;
    off_t bytes = KL_STAGING_OFFSET + (off_t)reserved_blocks * KL_STAGING_BLOCK_BYTES;
    int result = 0;
    while ((result = fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, bytes)) != 0 && errno == EINTR)
        continue;
    return result == 0;
}

static uint8_t *map_front(void)
{
    const int access = PROT_READ | PROT_WRITE;
    if (kl_file.mapped && !reserve(FIRST_RESERVED_BLOCKS)) {
        if (errno != EOPNOTSUPP)
            return NULL;
        kl_file.mapped = false;
    }
    uint8_t *start = kl_pages(mapping_bytes());
    if (!kl_file.mapped || !start)
        return start;
    kl_file.header = (struct kl_header *)start;
    file_bytes = front_bytes();
    bool is_mapped = ftruncate(descriptor, (off_t)file_bytes) == 0 &&
                     mmap(start, header_mapping_bytes(), access, MAP_SHARED | MAP_FIXED, descriptor,
                          0) == start &&
                     mmap(start + header_mapping_bytes(), file_bytes, access,
                          MAP_SHARED | MAP_FIXED, descriptor, 0) != MAP_FAILED;
    return is_mapped && kl_fault_guard_start(start, mapping_bytes()) ? start : NULL;
}

static bool set_up(const struct kl_config *config, struct kl_identity *identity)
{
    plan_layout(config);
    uint8_t *start = fstat(descriptor, &created) == 0 ? map_front() : NULL;
    if (!start)
        return false;
    kl_file.header = (struct kl_header *)start;
    kl_file.status = (struct kl_status_area *)(start + KL_STATUS_OFFSET);
    kl_file.blocks = (struct kl_block *)(start + header_mapping_bytes() + KL_STAGING_OFFSET);
    kl_file.ring_offset = kl_file.mapped ? front_bytes() : KL_STAGING_OFFSET;
    kl_file.ring_bytes = config->cap_bytes - kl_file.ring_offset;
    kl_file.ring_bytes -= kl_file.ring_bytes % KL_CHUNK_ALIGNMENT;

    identity->cap_bytes = config->cap_bytes;
    identity->durability = kl_file.mapped ? KL_DURABLE_ON_RETURN : KL_DURABLE_ON_FLUSH;
    identity->checksum = KL_CHECKSUM(identity);
    kl_file_heartbeat();
    kl_file.header->job = maker.job;
    kl_file.header->sealed_ending = kl_seal_ending(KL_FILE_RECORDING, 0, 0);
    kl_file_mark_ending_flushed(kl_file.header->sealed_ending);
    kl_file.header->identity = kl_file.header->spare_identity = *identity;
    return kl_file_publish_header();
}

static bool make_file(const struct kl_config *config)
{
    make_folders(config->folder);
    choose_path(config->folder, &maker.identity);
    descriptor = open_high(O_CREAT | O_EXCL);
    bool is_made = descriptor >= 0 && set_up(config, &maker.identity);
    if (atomic_load(&maker.state) == GIVEN_UP)
        return false;
    if (!is_made)
        kl_say("not recording: cannot write a trace in %s (%s); set KERNALIN_DIR to a writable "
               "folder with free space",
               config->folder, strerror(errno));
    else if (config->folder_cap_bytes && !kl_folder_trim(config->folder, config->folder_cap_bytes))
        kl_say("not recording: running jobs' traces would take %s past its cap; raise "
               "KERNALIN_DIR_SIZE, or lower KERNALIN_RING_SIZE",
               config->folder);
    else
        return true;
    return false;
}

static void *make(void *unused)
{
    int making = MAKING;
    if (make_file(maker.config) && atomic_compare_exchange_strong(&maker.state, &making, MADE))
        return unused;
    kl_pages_replace(kl_file.header, mapping_bytes());
    if (descriptor >= 0) {
        unlink(path);
        close(descriptor);
        descriptor = -1;
    }
    atomic_compare_exchange_strong(&maker.state, &making, FAILED);
    return unused;
}

bool kl_file_create(const struct kl_config *config, const struct kl_identity *identity)
{
    uint64_t deadline_ns = kl_clock_ns(CLOCK_MONOTONIC) + MAKING_NS;
    int state = MAKING;
    file_bytes = 0;
    is_damaged = false;
    maker.config = config;
    maker.identity = *identity;
    kl_find_job(&maker.job, identity->host);
    atomic_store(&maker.state, MAKING);
    if (!kl_spawn("kernalin-open", make))
        make(NULL);
    while (atomic_load(&maker.state) == MAKING && kl_clock_ns(CLOCK_MONOTONIC) < deadline_ns)
        kl_nap(NAP_NS);
    if (atomic_compare_exchange_strong(&maker.state, &state, GIVEN_UP))
        kl_say("not recording: %s did not answer in 5 s; set KERNALIN_DIR to a local folder",
               config->folder);
    return state == MADE;
}

/* Whatever has been written over the file is no longer ours to read or to change. */
bool kl_file_is_intact(void)
{
    kl_fault_guard_enter();
    if (!kl_file.mapped || is_damaged)
        return !is_damaged;
    bool is_foreign = kl_file.header->identity.file_id != maker.identity.file_id;
    if (is_foreign)
        kl_pages_replace(kl_file.header, mapping_bytes());
    is_damaged = is_foreign || kl_fault_guard_has_tripped();
    return !is_damaged;
}

/* A file is overwritten from its start, so the header shows whether the copy was made in time. */
const struct kl_record *kl_file_copy_staged(const struct kl_record *staged)
{
    static struct kl_record copy;
    if (!staged)
        return NULL;
    memcpy(&copy, staged, KL_RECORD_HEAD_BYTES);
    for (unsigned field = 0; field < copy.field_count && field < KL_MAX_FIELDS; field++)
        copy.field[field] = ((const volatile uint64_t *)staged->field)[field];
    atomic_thread_fence(memory_order_acquire);
    return kl_file_is_intact() ? &copy : NULL;
}

/* A write would make a truncated file long again, with a hole where the staging blocks were. */
static bool may_write(void)
{
    struct stat now;
    if (!kl_file_is_intact() || !check_descriptor())
        return false;
    if (kl_file.mapped && fstat(descriptor, &now) == 0 && (uint64_t)now.st_size < file_bytes)
        is_damaged = true;
    return !is_damaged;
}

bool kl_file_reserve_staging(uint32_t used_blocks)
{
    if (!kl_file.mapped || reserved_blocks == kl_file.block_count ||
        2 * used_blocks <= reserved_blocks)
        return true;
    return may_write() && reserve(RESERVED_FACTOR * used_blocks);
}

void kl_file_say_why_stopped(void)
{
    if (is_damaged)
        kl_say(
            "recording stopped: %s was truncated or overwritten, or its disk is full or has failed",
            path);
    else
        kl_say("recording stopped: cannot write %s (%s); free some space or set KERNALIN_DIR", path,
               strerror(errno));
}

bool kl_file_write(uint64_t offset, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        if (!may_write())
            return false;
        ssize_t step =
            pwrite(descriptor, (const char *)bytes + done, count - done, (off_t)(offset + done));
        if (step < 0 && errno != EINTR)
            return false;
        done += step > 0 ? (size_t)step : 0;
        file_bytes = offset + done > file_bytes ? offset + done : file_bytes;
    }
    return true;
}

bool kl_file_read(uint64_t offset, void *bytes, size_t count)
{
    return check_descriptor() && pread(descriptor, bytes, count, (off_t)offset) == (ssize_t)count;
}

bool kl_file_truncate(uint64_t bytes)
{
    if (!may_write() || ftruncate(descriptor, (off_t)bytes) != 0)
        return false;
    file_bytes = bytes;
    return true;
}

bool kl_file_publish_header(void)
{
    const char *header = (const char *)kl_file.header;
    size_t rest = offsetof(struct kl_header, commands.answer);
    size_t end = KL_STATUS_OFFSET + sizeof *kl_file.status;
    return kl_file.mapped || (kl_file_write(rest, header + rest, end - rest) &&
                              kl_file_write(0, header, offsetof(struct kl_header, commands)));
}

bool kl_file_ending_is_new(uint64_t *ending)
{
    *ending = atomic_load(&kl_file.header->sealed_ending);
    return !kl_file.mapped && *ending != atomic_load(&flushed_ending);
}

void kl_file_mark_ending_flushed(uint64_t ending)
{
    atomic_store(&flushed_ending, ending);
}

void kl_file_await_ending(void)
{
    uint64_t deadline_ns = kl_clock_ns(CLOCK_MONOTONIC) + PUBLISHING_NS;
    uint64_t ending = 0;
    while (kl_file_ending_is_new(&ending) && kl_clock_ns(CLOCK_MONOTONIC) < deadline_ns)
        kl_nap(NAP_NS);
}

uint64_t kl_file_request(void)
{
    uint64_t request = 0;
    if (kl_file.mapped)
        return atomic_load(&kl_file.header->commands.timeline_ms);
    size_t offset = offsetof(struct kl_header, commands.timeline_ms);
    return kl_file_read(offset, &request, sizeof request) ? request : 0;
}

bool kl_file_is_private(void)
{
    struct stat now;
    return check_descriptor() && fstat(descriptor, &now) == 0 && now.st_uid == created.st_uid &&
           !(now.st_mode & (S_IWGRP | S_IWOTH));
}

void kl_file_heartbeat(void)
{
    uint64_t next = atomic_load(&kl_file.header->heartbeats) + 1;
    kl_file.header->heartbeat[next % 2] = kl_clock_anchor();
    atomic_store(&kl_file.header->heartbeats, next);
}

/* If two threads end the recording at once, the later one sees both changes. */
static void seal_ending(void)
{
    struct kl_header *header = kl_file.header;
    uint64_t sealed = 0;
    do {
        sealed = kl_seal_ending(header->state, header->exit_mark, header->signal);
        atomic_store(&header->sealed_ending, sealed);
    } while (sealed != kl_seal_ending(header->state, header->exit_mark, header->signal));
}

void kl_file_set_exit_status(int status)
{
    atomic_store(&kl_file.header->exit_mark, (uint32_t)(uint8_t)status + 1);
    seal_ending();
}

void kl_file_set_signal(int signal)
{
    atomic_store(&kl_file.header->signal, (uint32_t)signal);
    seal_ending();
}

void kl_file_set_state(enum kl_file_state state)
{
    atomic_store(&kl_file.header->state, state);
    seal_ending();
}

void kl_file_count_loss(enum kl_loss cause)
{
    struct kl_header *header = kl_file.header;
    uint64_t never = 0;
    kl_fault_guard_enter();
    if (!atomic_load_explicit(&header->first_loss_ticks[cause], memory_order_relaxed))
        atomic_compare_exchange_strong(&header->first_loss_ticks[cause], &never, kl_ticks());
    atomic_fetch_add(&header->lost[cause], 1);
}

bool kl_file_retire_staging(void)
{
    if (!kl_pages_replace((char *)kl_file.header + header_mapping_bytes(), front_bytes()))
        return false;
    kl_file_set_state(KL_FILE_CLOSED);
    return true;
}

bool kl_file_is_mine(void)
{
    return atomic_load(&maker.state) == MADE && maker.identity.pid == (uint32_t)getpid();
}

void kl_file_forget(void)
{
    atomic_store(&maker.state, FAILED);
    kl_pages_replace(kl_file.header, mapping_bytes());
    kl_fault_guard_forget();
    if (descriptor >= 0 && kl_is_descriptor_of(descriptor, &created))
        close(descriptor);
    descriptor = -1;
}
