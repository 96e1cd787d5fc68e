/* What the recorder rewrites in the second half of the header's page. Each part has a checksum, and
 * a reader ignores one that fails it. */
#ifndef KL_FORMAT_STATUS_H
#define KL_FORMAT_STATUS_H

#include "libkernalin/format/file.h"
#include "libkernalin/format/record.h"

enum {
    KL_STATUS_OFFSET = KL_FILE_PAGE_BYTES / 2,
    KL_MAX_OPEN_CALLS = 8,
    KL_OPEN_CALL_FIELDS = 5, /* the most that a driver call has */
};

/* Against whichever limit is nearer: the cgroup's or the machine's. */
struct kl_host_memory {
    uint64_t ticks;
    uint64_t used_bytes; /* without the page cache, which the kernel can take back */
    uint64_t limit_bytes;
    uint64_t resident_bytes; /* of this process */
    uint64_t is_of_cgroup;
    uint64_t checksum;
};

/* The calls in progress at the last flush, where staging is not in the file. */
struct kl_open_calls {
    struct {
        uint64_t thread; /* 0 for an unused place */
        uint8_t record[KL_RECORD_HEAD_BYTES + KL_OPEN_CALL_FIELDS * sizeof(uint64_t)];
    } call[KL_MAX_OPEN_CALLS];
    uint64_t checksum;
};

struct kl_status_area {
    struct kl_host_memory host_memory[2]; /* written in turn */
    struct kl_open_calls open_calls;
};

_Static_assert(sizeof(struct kl_header) <= KL_STATUS_OFFSET, "the header has room to grow");
_Static_assert(sizeof(struct kl_status_area) == 744, "the status is part of the format");

#endif
