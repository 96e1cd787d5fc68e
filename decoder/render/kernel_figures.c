#include "decoder/render/kernel_figures.h"

#include "decoder/findings/kernels/roofline.h"

void kl_list_figures(const struct kl_kernel_stats *stats,
                     struct kl_shown_figure figures[KL_SHOWN_FIGURES])
{
    const double *unit = stats->unit_share;
    const struct kl_shown_figure list[KL_SHOWN_FIGURES] = {
        {"dram_share", "DRAM, of peak", KL_AS_SHARE, unit[KL_BY_DRAM]},
        {"l2_share", "L2, of peak", KL_AS_SHARE, unit[KL_BY_L2]},
        {"l1_share", "L1 and shared, of peak", KL_AS_SHARE, unit[KL_BY_L1]},
        {"compute_share", "compute, of peak", KL_AS_SHARE, unit[KL_BY_COMPUTE]},
        {"tensor_share", "Tensor Cores, of peak", KL_AS_SHARE, stats->counter[KL_TENSOR_SHARE]},
        {"dram_bytes_per_second", "DRAM throughput", KL_AS_BYTE_RATE,
         kl_figure(stats, KL_DRAM_BYTES_A_SECOND)},
        {"peak_dram_bytes_per_second", "DRAM peak", KL_AS_BYTE_RATE,
         kl_figure(stats, KL_DRAM_PEAK)},
        {"flops", "arithmetic", KL_AS_FLOP_RATE, kl_figure(stats, KL_FLOPS)},
        {"flops_per_byte", "FLOP per DRAM byte", KL_AS_NUMBER, kl_figure(stats, KL_FLOPS_A_BYTE)},
        {"ridge_ratio", "intensity / ridge point", KL_AS_NUMBER, kl_figure(stats, KL_RIDGE_RATIO)},
        {"load_bytes_per_sector", "bytes per sector, loads", KL_AS_NUMBER,
         kl_figure(stats, KL_LOAD_BYTES_A_SECTOR)},
        {"store_bytes_per_sector", "bytes per sector, stores", KL_AS_NUMBER,
         kl_figure(stats, KL_STORE_BYTES_A_SECTOR)},
        {"l1_hit_rate", "L1 hit rate", KL_AS_SHARE, kl_figure(stats, KL_L1_HIT_RATE)},
        {"l2_hit_rate", "L2 hit rate", KL_AS_SHARE, kl_figure(stats, KL_L2_HIT_RATE)},
        {"l2_served_share", "L2 traffic not from DRAM", KL_AS_SHARE,
         kl_figure(stats, KL_L2_SERVED_SHARE)},
        {"footprint_bytes", "size of its buffers", KL_AS_BYTES, stats->footprint_bytes},
        {"reread_factor", "DRAM reads / that size", KL_AS_NUMBER,
         kl_figure(stats, KL_REREAD_FACTOR)},
        {"conflict_share", "conflicts, of wavefronts", KL_AS_SHARE,
         kl_figure(stats, KL_CONFLICT_SHARE)},
        {"local_share", "local, of L1 traffic", KL_AS_SHARE, kl_figure(stats, KL_LOCAL_SHARE)},
        {"threads_per_instruction", "active threads per warp", KL_AS_NUMBER,
         kl_figure(stats, KL_THREADS_A_WARP)},
        {"achieved_occupancy", "achieved occupancy", KL_AS_SHARE, stats->counter[KL_OCCUPANCY]},
        {"active_share", "SMs active", KL_AS_SHARE, stats->counter[KL_ACTIVE_SHARE]},
    };
    memcpy(figures, list, sizeof list);
}
