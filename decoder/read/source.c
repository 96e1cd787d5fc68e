#include "decoder/read/source.h"

#include "decoder/base/memory.h"

struct kl_lack kl_lack_of(const struct kl_source *source, unsigned capabilities)
{
    unsigned missing = capabilities & ~source->capabilities;
    for (size_t index = 0; index < KL_COUNT(source->lacks); index++) {
        if (source->lacks[index].capability & missing)
            return source->lacks[index];
    }
    const char *reason = "this kind of file lacks the events needed; record the job with "
                         "`kernalin run`";
    return (struct kl_lack){.reason = missing ? reason : NULL};
}
