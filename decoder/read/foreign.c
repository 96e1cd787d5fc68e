#include "decoder/read/foreign.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "decoder/read/input.h"

#define RECORD "record the job with `kernalin run -- COMMAND`"
#define RECORD_OR_PROFILE RECORD ", or give a trace from torch.profiler's export_chrome_trace()"
#define CHECKPOINT(kind)                                                                        \
    "is a model checkpoint (" kind "), which does not show how a job ran; " RECORD ", or give " \
    "a snapshot from torch.cuda.memory._dump_snapshot()"
#define PACKED(what, command) "is " what "; unpack it with `" command "`, and give what comes out"
#define NSIGHT_EXPORT \
    "is an SQLite export of Nsight Systems, which Kernalin does not read; " RECORD_OR_PROFILE
#define JAX_PROFILE                                                                              \
    "is a JAX or TensorFlow profile, which Kernalin does not read; " RECORD ", which works for " \
    "those too"
#define NCCL_DUMP                                                                              \
    "is an NCCL flight recorder dump, which torchfrtrace reads and Kernalin does not; record " \
    "the ranks with `kernalin run -- torchrun ...`, and the report names the one that hangs"

#define MAGIC(text) text, sizeof(text) - 1
#define ZIP MAGIC("PK\3\4")
#define SQLITE MAGIC("SQLite format 3\0")
#define PICKLE MAGIC("\x80")
#define JSON MAGIC("{")
#define PROTOBUF MAGIC("\n")

enum {
    HEAD_BYTES = 512,
    SEARCHED_BYTES = 4 << 20,
    LEAST_SURE_BYTES = 4, /* a shorter signature may begin a file of ours too */
};

/* The first row that matches counts. */
static const struct kind {
    size_t offset;
    const char *magic;
    size_t magic_bytes;
    const char *word; /* somewhere near the start; may be NULL */
    const char *message;
} kinds[] = {
    {0, MAGIC("NVIDIA Tegra Profiler Report"), NULL,
     "is an Nsight Systems report, which Kernalin does not read; " RECORD_OR_PROFILE},
    {3, MAGIC("[END]NVIDIA Nsight Systems"), NULL,
     "is an Nsight Systems capture, which Kernalin does not read; " RECORD_OR_PROFILE},
    {0, MAGIC("NVR\0"), NULL,
     "is an Nsight Compute report, which Kernalin does not read; for kernels' counters, record the "
     "job with `KERNALIN_MODE=counters kernalin run -- COMMAND`"},
    {0, SQLITE, "StringIds", NSIGHT_EXPORT},
    {0, SQLITE, "CUPTI_ACTIVITY_KIND", NSIGHT_EXPORT},
    {0, SQLITE, "rocpd_",
     "is an SQLite database of rocprof, which Kernalin does not read; give a trace from "
     "torch.profiler's export_chrome_trace()"},
    {0, SQLITE, NULL, "is an SQLite database, such as Nsight Systems exports; " RECORD_OR_PROFILE},

    {0, JSON, "\"/host:CPU", JAX_PROFILE},
    {0, JSON, "\"/device:", JAX_PROFILE},
    {0, PROTOBUF, "/host:", JAX_PROFILE},
    {0, PROTOBUF, "/device:", JAX_PROFILE},
    {0, PROTOBUF, "allocations", "is a pprof profile, such as JAX's of device memory; " RECORD},
    {0, PICKLE, "pg_status", NCCL_DUMP},
    {0, PICKLE, "profiling_name", NCCL_DUMP},
    {0, JSON, "\"pg_status\"", NCCL_DUMP},
    {0, JSON, "\"profiling_name\"", NCCL_DUMP},

    {0, ZIP, "/data.pkl", CHECKPOINT("a zip archive from torch.save()")},
    {0, MAGIC("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"), NULL, CHECKPOINT("from an old torch.save()")},
    {0, PICKLE, "_rebuild_tensor", CHECKPOINT("a pickle of tensors")},
    {0, PICKLE, "torch.distributed.checkpoint", CHECKPOINT("a distributed one's metadata")},
    {4, MAGIC("\0\0\0\0{\""), NULL, CHECKPOINT("safetensors")},
    {0, MAGIC("GGUF"), NULL, CHECKPOINT("GGUF")},
    {0, MAGIC("\x89HDF"), NULL,
     "is an HDF5 file, such as a Keras checkpoint or an export of Nsight "
     "Systems; " RECORD_OR_PROFILE},

    {0, ZIP, NULL, PACKED("a zip archive", "unzip")},
    {257, MAGIC("ustar"), NULL, PACKED("a tar archive", "tar -xf")},
    {0, MAGIC("7z\xbc\xaf"), NULL, PACKED("a 7-Zip archive", "7z x")},
    {0, MAGIC("Rar!"), NULL, PACKED("a RAR archive", "unrar x")},
    {0, MAGIC("\x28\xb5\x2f\xfd"), NULL,
     PACKED("compressed with zstd, or an archive that is", "unzstd")},
    {0, MAGIC("\3757zXZ"), NULL, PACKED("compressed with xz, or an archive that is", "unxz")},
    {4, MAGIC("1AY&SY"), NULL, PACKED("compressed with bzip2, or an archive that is", "bunzip2")},
    {0, MAGIC("\x04\x22\x4d\x18"), NULL,
     PACKED("compressed with lz4, or an archive that is", "unlz4")},
    {0, MAGIC("\x1f\x8b"), NULL, PACKED("gzipped twice", "gunzip")},
    {0, MAGIC("version https://git-lfs"), NULL,
     "is only a Git LFS pointer; fetch the file with `git lfs pull`"},
};

static bool has_magic(const struct kind *kind, const char *bytes)
{
    return memcmp(bytes + kind->offset, kind->magic, kind->magic_bytes) == 0;
}

bool kl_is_foreign(int fd)
{
    char head[HEAD_BYTES];
    bool is_foreign = false;
    kl_read_at(fd, 0, head, sizeof head);
    for (const struct kind *kind = kinds; kind < kinds + KL_COUNT(kinds); kind++)
        is_foreign |= kind->magic_bytes >= LEAST_SURE_BYTES && has_magic(kind, head);
    return is_foreign;
}

const char *kl_name_foreign_file(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) /* opening a pipe would wait */
        return NULL;
    char *bytes = kl_new(SEARCHED_BYTES, 1);
    gzFile file = gzopen(path, "rbe");
    int count = file ? gzread(file, bytes, SEARCHED_BYTES) : 0;
    const char *message = NULL;
    for (const struct kind *kind = kinds; count > 0 && !message && kind < kinds + KL_COUNT(kinds);
         kind++) {
        if (has_magic(kind, bytes) &&
            (!kind->word || memmem(bytes, (size_t)count, kind->word, strlen(kind->word))))
            message = kind->message;
    }
    if (file)
        gzclose(file);
    free(bytes);
    return message;
}
