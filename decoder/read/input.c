#include "decoder/read/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "decoder/base/temporary.h"
#include "libkernalin/format/file.h"

#define MAX_UNPACKED_BYTES ((uint64_t)16 << 30)
#define MAX_ZEROS (2ULL * KL_MAX_STAGING_BLOCKS * KL_STAGING_BLOCK_BYTES)

size_t kl_read_at(int fd, uint64_t offset, void *bytes, size_t count)
{
    size_t done = 0;
    for (ssize_t step = 0; done < count; done += (size_t)step) {
        step = pread(fd, (char *)bytes + done, count - done, (off_t)(offset + done));
        if (step <= 0)
            break;
    }
    if (done < count)
        memset((char *)bytes + done, 0, count - done);
    return done;
}

/* Unpacks no more than the trace's own header says that it can hold, and of any other file only
 * enough to tell what it is. A stream that is cut off is read as far as it goes, as is one that
 * goes on with more zeros than any trace has. */
static bool copy_unpacked(gzFile packed, int target)
{
    union {
        struct kl_identity identity;
        char bytes[1 << 16];
    } buffer = {0};
    uint64_t limit = 1;
    uint64_t zeros = 0;
    int count = 0;
    for (uint64_t done = 0; done < limit && (count = gzread(packed, &buffer, sizeof buffer)) > 0;) {
        if (!done &&
            memcmp(buffer.identity.magic, KL_FILE_MAGIC, sizeof buffer.identity.magic) == 0)
            limit = buffer.identity.cap_bytes < MAX_UNPACKED_BYTES ? buffer.identity.cap_bytes
                                                                   : MAX_UNPACKED_BYTES;
        if (write(target, &buffer, (size_t)count) != count)
            return false;
        done += (uint64_t)count;
        bool is_blank =
            !buffer.bytes[0] && !memcmp(buffer.bytes, buffer.bytes + 1, (size_t)count - 1);
        zeros = is_blank ? zeros + (uint64_t)count : 0;
        limit = zeros > MAX_ZEROS ? 0 : limit;
    }
    return true;
}

static int unpack(int fd)
{
    int target = kl_temporary_file();
    gzFile packed = target < 0 ? NULL : gzdopen(fd, "rb");
    bool is_copied = packed && copy_unpacked(packed, target);
    int cause = errno;
    if (!is_copied && target >= 0)
        close(target);
    if (packed)
        gzclose(packed);
    else
        close(fd);
    errno = cause;
    return is_copied ? target : -1;
}

static const char *explain_open_error(struct kl_arena *arena)
{
    if (errno == ENOENT)
        return "there is no such file or folder; check the path";
    if (errno == EACCES)
        return "permission denied; a trace can be read only by the user who ran the job";
    return kl_format(arena, "cannot be read (%s)", strerror(errno));
}

int kl_input_open(const char *path, struct kl_arena *arena, const char **error)
{
    struct stat status;
    uint8_t start[2];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        *error = explain_open_error(arena);
        return -1;
    }
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        *error = "is not a regular file; save the data to a file first";
        close(fd);
        return -1;
    }
    kl_read_at(fd, 0, start, sizeof start);
    if (start[0] == 0x1f && start[1] == 0x8b && (fd = unpack(fd)) < 0)
        *error = kl_format(arena, "cannot be unpacked in %s (%s); set TMPDIR to another folder",
                           kl_temporary_folder(), strerror(errno));
    return fd;
}

const char *kl_input_explain(int fd)
{
    char start[16];
    size_t count = kl_read_at(fd, 0, start, sizeof start - 1);
    start[count] = '\0';
    if (!count || !memcmp(start, (char[sizeof start]){0}, count))
        return "is empty: the job was stopped as it made the file, or the file was truncated or "
               "badly copied; record or "
               "copy it again";
    if (strncmp(start, KL_FILE_MAGIC, sizeof KL_FILE_MAGIC - 1) == 0)
        return "is a Kernalin trace whose header is cut off or damaged, with nothing readable "
               "after it; copy it again";
    if (strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0)
        return "is UTF-16 text; if it is a torch.profiler trace, save it as UTF-8";
    return "is not a Kernalin trace, a PyTorch memory snapshot or a torch.profiler trace; give a "
           "*" KL_FILE_SUFFIX ", *.pickle or *.json file, or the folder that holds one";
}
