/* A warp's loads or stores touch many more sectors than their bytes need. Counting bytes makes wide
 * accesses clean, and allowing each request one sector does the same for broadcasts. */
#include "decoder/findings/kernels/kernel_rule.h"

/* A stride of two floats is 1.6 times what is allowed. */
#define LEAST_EXCESS 1.5
/* Tensor-core kernels are not patched, and load whole tiles. */
#define LEAST_TENSOR_SHARE 0.2

struct waste {
    const char *doing; /* NULL if there is none */
    double bytes;
    double sectors;
    double needed_sectors;
};

static struct waste waste_of(const double *counter)
{
    struct waste waste = {0};
    for (unsigned stores = 0; stores < 2; stores++) {
        double full_sectors = counter[KL_LOAD_BYTES + stores] / KL_SECTOR_BYTES;
        double requests = counter[KL_LOAD_REQUESTS + stores];
        double sectors = counter[KL_LOAD_SECTORS + stores];
        if (!(sectors > LEAST_EXCESS * (full_sectors + requests)))
            continue;
        waste.doing = waste.doing ? "loads and stores" : (stores ? "stores" : "loads");
        waste.bytes += counter[KL_LOAD_BYTES + stores];
        waste.sectors += sectors;
        waste.needed_sectors += fmax(full_sectors, requests);
    }
    return waste;
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    const double *counter = stats->counter;
    if (!kl_patched_agrees(stats))
        return counter[KL_TENSOR_SHARE] >= LEAST_TENSOR_SHARE ? KL_HEALTHY : KL_UNMEASURED;
    struct waste waste = waste_of(counter);
    if (!waste.doing)
        return KL_HEALTHY;
    double other_bytes =
        counter[KL_GLOBAL_BYTES] - counter[KL_LOAD_BYTES] - counter[KL_STORE_BYTES];
    double sectors = counter[KL_LOAD_SECTORS] + counter[KL_STORE_SECTORS] +
                     fmax(other_bytes, 0) / KL_SECTOR_BYTES +
                     fmax(counter[KL_LOCAL_LOAD_SECTORS] + counter[KL_LOCAL_STORE_SECTORS], 0);
    double needed = sectors - waste.sectors + waste.needed_sectors;
    struct kl_relief relief = kl_no_relief();
    kl_relieve_traffic(&relief, stats, needed / sectors, needed);
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->heading = "Uncoalesced access";
    diagnosis->symptom =
        kl_format(input->arena, "uses %s of the 32 bytes in each sector that its %s move",
                  kl_number(waste.bytes / waste.sectors).text, waste.doing);
    diagnosis->advice = kl_advice_for(
        stats,
        "have neighbouring threads touch neighbouring addresses: threadIdx.x or tl.arange along "
        "the innermost dimension, a structure of arrays, or a transpose through shared memory",
        "keep the tensor in the layout that is read (no transposed or strided view), or sort the "
        "indices of a gather");
    kl_add_number(&diagnosis->metrics, "bytes_per_sector", waste.bytes / waste.sectors);
    kl_add_text(&diagnosis->metrics, "access", waste.doing);
    kl_add_number(&diagnosis->metrics, "load_bytes_per_sector",
                  kl_figure(stats, KL_LOAD_BYTES_A_SECTOR));
    kl_add_number(&diagnosis->metrics, "store_bytes_per_sector",
                  kl_figure(stats, KL_STORE_BYTES_A_SECTOR));
    return KL_FAULTY;
}

struct kl_check kl_check_uncoalesced_access(const struct kl_rule_input *input)
{
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){
                   .judge = judge, .line_cause = &(enum kl_line_cause){KL_LINE_WASTES_SECTORS}});
}
