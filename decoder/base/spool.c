#include "decoder/base/spool.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoder/base/temporary.h"

enum {
    TAIL_BYTES = 1 << 18
};

static bool file_tail(struct kl_spool *spool)
{
    int fd = spool->file ? -1 : kl_temporary_file();
    if (fd >= 0)
        spool->file = fdopen(fd, "w+");
    if (!spool->file || pwrite(fileno(spool->file), spool->tail.item, spool->tail.count,
                               (off_t)spool->filed_bytes) != (ssize_t)spool->tail.count)
        return false;
    spool->filed_bytes += spool->tail.count;
    spool->tail.count = 0;
    return true;
}

void kl_spool_make_room(struct kl_spool *spool)
{
    if (spool->tail.capacity >= TAIL_BYTES && !spool->stays_in_memory)
        spool->stays_in_memory = !file_tail(spool);
    spool->tail.item = kl_grow(spool->tail.item, &spool->tail.capacity,
                               spool->tail.count + KL_SPOOL_NUMBER_BYTES, 1);
}

void kl_spool_free(struct kl_spool *spool)
{
    if (spool->file)
        fclose(spool->file);
    free(spool->tail.item);
    *spool = (struct kl_spool){0};
}

static size_t copy_out(const struct kl_spool *spool, uint64_t offset, uint8_t *into, size_t room)
{
    bool is_filed = offset < spool->filed_bytes;
    uint64_t left = spool->filed_bytes + (is_filed ? 0 : spool->tail.count) - offset;
    size_t count = left < room ? left : room;
    if (!is_filed && count)
        memcpy(into, spool->tail.item + (offset - spool->filed_bytes), count);
    if (is_filed && pread(fileno(spool->file), into, count, (off_t)offset) != (ssize_t)count) {
        fputs("kernalin: a temporary file could not be read back; set TMPDIR to another disk\n",
              stderr);
        exit(2);
    }
    return count;
}

void kl_spool_fetch(struct kl_spool_cursor *cursor)
{
    cursor->end -= cursor->at;
    memmove(cursor->buffer, cursor->buffer + cursor->at, cursor->end);
    cursor->at = 0;
    for (size_t count = 1; count && cursor->end < sizeof cursor->buffer;) {
        count = copy_out(cursor->spool, cursor->fetched_bytes, cursor->buffer + cursor->end,
                         sizeof cursor->buffer - cursor->end);
        cursor->fetched_bytes += count;
        cursor->end += count;
    }
}
