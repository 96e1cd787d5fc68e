/* The stand-in CUPTI's SASS metrics. One kernel, "lined", has a line table. Of the sectors that it
 * wastes, line 12 of lined.cu has three quarters, and a header that line 14 calls has the rest. */
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "libkernalin/sampling/counters/sass_abi.h"
#include "test/standin/profiler.h"

enum {
    SECTORS = 1,
    IDEAL_SECTORS,
    UNKNOWN_METRIC = 16,
};

static const struct {
    const char *file;
    uint32_t line;
    uint64_t sectors;
} instructions[] = {
    {"lined.cu", 11, 100},
    {"lined.cu", 12, 400},
    {"lined.cu", 14, 100},
    {"/usr/local/cuda/include/sm_32_intrinsics.hpp", 99, 200},
};

static bool is_enabled;

bool standin_sass_is_enabled(void)
{
    return is_enabled;
}

void standin_load_lined_module(void)
{
    static struct {
        Elf64_Ehdr header;
        Elf64_Shdr names;
        char text[24];
    } cubin = {{ELFMAG, .e_shoff = sizeof(Elf64_Ehdr)},
               {.sh_offset = sizeof(Elf64_Ehdr) + sizeof(Elf64_Shdr), .sh_size = sizeof cubin.text},
               ".debug_line\0lined"};
    standin_announce_module(&(struct kl_cupti_module){1, sizeof cubin, (const char *)&cubin});
}

int cuptiSassMetricsGetProperties(struct kl_cupti_sass_metric *metric)
{
    metric->details.id = strstr(metric->name, "_ideal") ? IDEAL_SECTORS : SECTORS;
    return strstr(metric->name, "sectors_mem_global") ? 0 : UNKNOWN_METRIC;
}

int cuptiSassMetricsSetConfig(struct kl_cupti_sass_config *config)
{
    return 0;
}

int cuptiSassMetricsUnsetConfig(struct kl_cupti_sass_unset *unset)
{
    return 0;
}

int cuptiSassMetricsEnable(struct kl_cupti_sass_enable *enable)
{
    is_enabled = true;
    return 0;
}

int cuptiSassMetricsDisable(struct kl_cupti_sass_disable *disable)
{
    is_enabled = false;
    return 0;
}

int cuptiSassMetricsGetDataProperties(struct kl_cupti_sass_size *size)
{
    size->records = 2 * sizeof instructions / sizeof *instructions;
    size->values = 1;
    return 0;
}

/* As the real one does, it gives all the instructions for one metric, and then for the next. */
int cuptiSassMetricsFlushData(struct kl_cupti_sass_flush *flush)
{
    for (size_t index = 0, count = flush->records / 2; index < flush->records; index++) {
        struct kl_cupti_sass_record *record = &flush->results[index];
        record->function = "lined";
        record->offset = 16 * (uint32_t)(index % count);
        *record->values = index < count
                              ? (struct kl_cupti_sass_value){SECTORS, instructions[index].sectors}
                              : (struct kl_cupti_sass_value){IDEAL_SECTORS, 100};
    }
    return 0;
}

int cuptiGetCubinCrc(struct kl_cupti_crc *asked)
{
    return 0;
}

int cuptiGetSassToSourceCorrelation(struct kl_cupti_source_line *asked)
{
    asked->line = instructions[asked->offset / 16].line;
    asked->file = strdup(instructions[asked->offset / 16].file);
    asked->folder = strdup("/home/user");
    return 0;
}
