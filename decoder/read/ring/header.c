#include "decoder/read/ring/header.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "decoder/read/input.h"
#include "decoder/read/trace.h"
#include "libkernalin/format/seal.h"

static bool is_whole(const struct kl_identity *identity)
{
    return memcmp(identity->magic, KL_FILE_MAGIC, sizeof identity->magic) == 0 &&
           identity->checksum == KL_CHECKSUM(identity);
}

/* The time of a first loss is stored before its count. */
static bool mend_losses(struct kl_header *header)
{
    bool was_mended = false;
    for (unsigned cause = 0; cause < KL_LOSS_CAUSES; cause++) {
        if (header->lost[cause] && !header->first_loss_ticks[cause]) {
            header->lost[cause] = 0;
            was_mended = true;
        }
    }
    return was_mended;
}

static bool mend(struct kl_header *header, size_t bytes, bool *was_mended)
{
    if (bytes < offsetof(struct kl_header, sealed_ending))
        return false;
    if (header->job.checksum != KL_CHECKSUM(&header->job))
        header->job = (struct kl_job){0};
    header->job.name[sizeof header->job.name - 1] = '\0';
    bool mends = !is_whole(&header->identity);
    if (mends)
        header->identity = header->spare_identity;
    if (kl_is_sealed(header->sealed_ending)) {
        header->state = (uint16_t)header->sealed_ending;
        header->exit_mark = (uint16_t)(header->sealed_ending >> 16);
        header->signal = (uint16_t)(header->sealed_ending >> 32);
        mends |= mend_losses(header);
    }
    if (was_mended)
        *was_mended = mends;
    return is_whole(&header->identity);
}

bool kl_read_header(int fd, struct kl_header *header, bool *was_mended)
{
    return mend(header, kl_read_at(fd, 0, header, sizeof *header), was_mended);
}

void kl_read_host_memory(int fd, struct kl_host_memory samples[2])
{
    struct kl_host_memory read[2] = {0};
    kl_read_at(fd, KL_STATUS_OFFSET + offsetof(struct kl_status_area, host_memory), read,
               sizeof read);
    for (struct kl_host_memory *sample = read; sample < read + 2; sample++) {
        if (sample->checksum != KL_CHECKSUM(sample))
            *sample = (struct kl_host_memory){0};
    }
    samples[0] = read[read[1].ticks > read[0].ticks];
    samples[1] = read[read[1].ticks <= read[0].ticks];
}

void kl_trace_note_signal(const char *path, uint32_t pid, int signal)
{
    struct kl_header header;
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (fd < 0)
        return;
    if (kl_read_header(fd, &header, NULL) && header.identity.pid == pid &&
        header.state == KL_FILE_RECORDING) {
        size_t offset = offsetof(struct kl_header, signal);
        header.signal = (uint32_t)signal;
        header.sealed_ending = kl_seal_ending(header.state, header.exit_mark, header.signal);
        /* If this fails, the report says that the signal is unknown. */
        (void)!pwrite(fd, (const char *)&header + offset,
                      offsetof(struct kl_header, spare_identity) - offset, (off_t)offset);
    }
    close(fd);
}

bool kl_trace_peek(const char *path, struct kl_header *header)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_whole = kl_read_header(fd, header, NULL);
    gzFile packed =
        !is_whole && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? gzdopen(fd, "rb") : NULL;
    if (!packed) {
        close(fd);
        return is_whole;
    }
    memset(header, 0, sizeof *header);
    int count = gzread(packed, header, sizeof *header);
    gzclose(packed);
    return count > 0 && mend(header, (size_t)count, NULL);
}
