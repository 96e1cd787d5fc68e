#include "decoder/model/kernels/gpu_peaks.h"

#include <fnmatch.h>
#include <math.h>

const char *const kl_precision_names[KL_PRECISIONS] = {"fp64", "fp32", "tf32", "bf16/fp16", "fp8"};

/* The first row that matches counts. The number of SMs tells a model from its namesakes, and from a
 * MIG instance. */
// clang-format off
static const struct {
    const char *name;
    unsigned multiprocessors;
    float teraflops[KL_PRECISIONS];
    float gigabytes;
} gpus[] = {
    {"*V100-PCIE*",       80,  {7,     14,    0,     112,   0},    900},
    {"*V100*",            80,  {7.8F,  15.7F, 0,     125,   0},    900},
    {"* T4",              40,  {0.25F, 8.1F,  0,     65,    0},    320},
    {"*A[18]00*80GB*PCIe", 108, {19.5F, 19.5F, 156,   312,   0},    1935},
    {"*A[18]00*80GB*",    108, {19.5F, 19.5F, 156,   312,   0},    2039},
    {"*A[18]00*",         108, {19.5F, 19.5F, 156,   312,   0},    1555},
    {"* A30",             56,  {10.3F, 10.3F, 82,    165,   0},    933},
    {"* A10",             72,  {0.49F, 31.2F, 62.5F, 125,   0},    600},
    {"* A10G",            80,  {0.5F,  35,    35,    70,    0},    600},
    {"* A40",             84,  {0.58F, 37.4F, 74.8F, 149.7F, 0},   696},
    {"*RTX A6000",        84,  {0.6F,  38.7F, 77.4F, 154.8F, 0},   768},
    {"*RTX 3090",         82,  {0.56F, 35.6F, 35.6F, 71,    0},    936},
    {"* L4",              58,  {0.47F, 30.3F, 60,    121,   242},  300},
    {"* L40",             142, {1.4F,  90.5F, 90.5F, 181,   362},  864},
    {"* L40S",            142, {1.4F,  91.6F, 183,   362,   733},  864},
    {"*RTX 4090",         128, {1.3F,  82.6F, 82.6F, 165,   330},  1008},
    {"*H100 PCIe",        114, {51,    51,    378,   756,   1513}, 2000},
    {"*H100 NVL",         132, {60,    60,    417,   835,   1670}, 3900},
    {"*H200 NVL",         132, {60,    60,    417,   835,   1670}, 4800},
    {"*GH200*144G*",      132, {67,    67,    494.5F, 989,  1979}, 4900},
    {"*GH200*",           132, {67,    67,    494.5F, 989,  1979}, 4000},
    {"*H200*",            132, {67,    67,    494.5F, 989,  1979}, 4800},
    {"*H100*",            132, {67,    67,    494.5F, 989,  1979}, 3350},
    {"* H800",            132, {1,     67,    494.5F, 989,  1979}, 3350},
    {"* H20",             78,  {1,     44,    74,    148,   296},  4000},
    {"* B200",            148, {40,    80,    1125,  2250,  4500}, 8000},
    {"*GB200*",           152, {40,    80,    1250,  2500,  5000}, 8000},
    {"*RTX 5090",         170, {1.6F,  104.8F, 104.8F, 209.5F, 419}, 1792},
    {"AMD*",              104, {45.3F, 45.3F, 0,     181,   0},    1638}, /* MI210; half an MI250 */
    {"AMD*",              110, {47.9F, 47.9F, 0,     191.5F, 0},   1638}, /* half an MI250X */
    {"AMD*MI325X*",       304, {163.4F, 163.4F, 653.7F, 1307.4F, 2614.9F}, 6000},
    {"AMD*",              304, {163.4F, 163.4F, 653.7F, 1307.4F, 2614.9F}, 5300}, /* MI300X */
};
// clang-format on

struct kl_gpu_peaks kl_peaks_of_gpu(const struct kl_names *names, unsigned device)
{
    const struct kl_device *gpu = kl_device(names, device);
    const char *name = gpu ? kl_string(names, gpu->name) : NULL;
    struct kl_gpu_peaks peaks = {{NAN, NAN, NAN, NAN, NAN}, NAN};
    for (size_t index = 0; name && !kl_has_part_of_gpu(names) && index < KL_COUNT(gpus); index++) {
        if (gpus[index].multiprocessors != gpu->multiprocessors ||
            fnmatch(gpus[index].name, name, 0) != 0)
            continue;
        for (unsigned precision = 0; precision < KL_PRECISIONS; precision++)
            peaks.flops[precision] = gpus[index].teraflops[precision] * 1e3;
        peaks.bytes = gpus[index].gigabytes;
        break;
    }
    return peaks;
}
