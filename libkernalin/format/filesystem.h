/* Which durability a folder's file system allows. */
#ifndef KL_FORMAT_FILESYSTEM_H
#define KL_FORMAT_FILESYSTEM_H

#include <linux/magic.h>
#include <sys/vfs.h>

#include "libkernalin/format/file.h"

/* A store to a mapped page is safe only where reserved space stays reserved and is local. Network
 * and copy-on-write file systems fail that test, and an unknown one is treated like them. */
static inline enum kl_durability kl_durability_of(const struct statfs *filesystem)
{
    switch (filesystem->f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return KL_DURABLE_ON_RETURN;
    default:
        return KL_DURABLE_ON_FLUSH;
    }
}

#endif
