/* The trace file: its creation, its mapped header and staging area, and writes to the rest.
 *
 * kl_file_create runs under the session's start lock. It has a thread do the I/O, and after that
 * only the compressor does any, while any thread may count a loss or set the ending. */
#ifndef KL_RING_FILE_H
#define KL_RING_FILE_H

#include "libkernalin/config.h"
#include "libkernalin/format/record.h"
#include "libkernalin/format/status.h"

struct kl_file {
    struct kl_header *header;
    struct kl_status_area *status;
    struct kl_block *blocks;
    uint32_t block_count;
    bool mapped; /* else the header and blocks are private memory */
    uint64_t ring_offset;
    uint64_t ring_bytes;
};

extern struct kl_file kl_file;

/* False, after saying why, on failure. */
bool kl_file_create(const struct kl_config *config, const struct kl_identity *identity);

/* Each is false on failure, with errno set. */
bool kl_file_write(uint64_t offset, const void *bytes, size_t count);
bool kl_file_read(uint64_t offset, void *bytes, size_t count);
bool kl_file_truncate(uint64_t bytes);

/* Staging takes room on the disk as it is used. This stays ahead of it, so that a full disk is an
 * error here rather than a fault in the host, which only a burst can then meet. */
bool kl_file_reserve_staging(uint32_t used_blocks);

/* Makes header changes reach the file, where it is not mapped. */
bool kl_file_publish_header(void);

/* Where the file is not mapped, a new ending calls for a flush, and is marked as flushed once all
 * that was staged before it is in the file. */
bool kl_file_ending_is_new(uint64_t *ending);
void kl_file_mark_ending_flushed(uint64_t ending);
void kl_file_await_ending(void); /* briefly; safe in a signal handler */

/* The request that `kernalin timeline` last wrote, and whether only the job's owner can write
 * one. */
uint64_t kl_file_request(void);
bool kl_file_is_private(void);

void kl_file_heartbeat(void);
void kl_file_set_state(enum kl_file_state state);
void kl_file_set_exit_status(int status);
void kl_file_set_signal(int signal); /* 0 takes it back */
void kl_file_count_loss(enum kl_loss cause);

/* Cuts the staging area off from the file, whose space the caller may then reuse. */
bool kl_file_retire_staging(void);

/* For the compressor, before it trusts what it has read from the mapping. False for good once
 * something else has truncated or overwritten a mapped file, after which every write fails. */
bool kl_file_is_intact(void);

/* A staged record may change even while it is being read. Returns a copy that is good until the
 * next call, or NULL if the record is NULL or the file is not intact. */
const struct kl_record *kl_file_copy_staged(const struct kl_record *staged);

/* After a failure of any of these. */
void kl_file_say_why_stopped(void);

/* False in a child that shares or copied our memory without running the fork handlers. */
bool kl_file_is_mine(void);

/* In a forked child: unmaps and closes the parent's file. */
void kl_file_forget(void);

#endif
