#include "decoder/cli/copies.h"

#include <zlib.h>

#include "decoder/base/table.h"

enum {
    HASHED_BYTES = 1 << 16
};

struct original {
    uint64_t key;
    size_t place; /* plus one */
};

/* PyTorch's files have no id, and ranks' files may begin alike. So this only finds candidates. */
static uint64_t key_of(const struct kl_trace_file *file)
{
    if (file->has_header)
        return file->id;
    char bytes[HASHED_BYTES];
    gzFile packed = file->is_regular ? gzopen(file->path, "rbe") : NULL;
    int count = packed ? gzread(packed, bytes, sizeof bytes) : 0;
    if (packed)
        gzclose(packed);
    return count > 0 ? kl_hash_bytes(0, bytes, (size_t)count) : 0;
}

static bool has_same_content(const char *one, const char *other)
{
    gzFile file[2] = {gzopen(one, "rbe"), gzopen(other, "rbe")};
    char bytes[2][HASHED_BYTES];
    bool is_same = file[0] && file[1];
    for (int count = 1; is_same && count;) {
        count = gzread(file[0], bytes[0], HASHED_BYTES);
        is_same = count >= 0 && gzread(file[1], bytes[1], HASHED_BYTES) == count &&
                  memcmp(bytes[0], bytes[1], (size_t)count) == 0;
    }
    gzclose(file[0]);
    gzclose(file[1]);
    return is_same;
}

void kl_drop_copies(struct kl_traces *traces, size_t first)
{
    struct kl_table originals = KL_TABLE_OF(struct original);
    struct kl_trace_file *files = traces->files.item;
    size_t kept = first;
    if (traces->files.count <= first + 1)
        return;
    for (size_t index = first; index < traces->files.count; index++) {
        struct kl_trace_file file = files[index];
        uint64_t key = key_of(&file);
        struct original *original = kl_table_get(&originals, key);
        struct kl_trace_file *earlier = key && original->place ? &files[original->place - 1] : NULL;
        if (!earlier || (!file.has_header && !has_same_content(earlier->path, file.path))) {
            files[kept++] = file;
            original->place = kept;
        } else if (file.has_header && file.end_ns > earlier->end_ns) {
            *earlier = file;
        }
    }
    traces->files.count = kept;
    kl_table_free(&originals);
}
