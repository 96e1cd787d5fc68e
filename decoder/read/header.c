#include "decoder/read/header.h"

#include "decoder/read/input.h"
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

bool kl_read_header(int fd, struct kl_header *header, bool *was_mended)
{
    if (kl_read_at(fd, 0, header, sizeof *header) < offsetof(struct kl_header, sealed_ending))
        return false;
    bool mends = !is_whole(&header->identity);
    if (mends)
        header->identity = header->spare_identity;
    if (kl_is_sealed(header->sealed_ending)) {
        header->state = (uint16_t)header->sealed_ending;
        header->exit_mark = (uint16_t)(header->sealed_ending >> 16);
        mends |= mend_losses(header);
    }
    if (was_mended)
        *was_mended = mends;
    return is_whole(&header->identity);
}
