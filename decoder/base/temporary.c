#include "decoder/base/temporary.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char *kl_temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : P_tmpdir;
}

/* glibc's tmpfile() does not look at TMPDIR. */
int kl_temporary_file(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/kernalin-XXXXXX", kl_temporary_folder());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}
