#include "decoder/model/memory/private_pools.h"

void kl_pools_add_block(struct kl_pools *pools, const struct kl_cache_block *block,
                        uint64_t capture)
{
    struct kl_pool_use *use = kl_table_get(&pools->uses, block->pool);
    if (capture && capture != use->latest_capture) {
        use->captures++;
        use->latest_capture = capture;
    }
    use->used_bytes += block->bytes;
    pools->used_bytes += block->bytes;
    if (use->used_bytes > use->peak_used_bytes)
        use->peak_used_bytes = use->used_bytes;
    if (use->captures == 1)
        use->first_capture_bytes = use->peak_used_bytes;
    if (pools->used_bytes > pools->peak_used_bytes)
        pools->peak_used_bytes = pools->used_bytes;
}

void kl_pools_remove_block(struct kl_pools *pools, const struct kl_cache_block *block)
{
    struct kl_pool_use *use = kl_table_get(&pools->uses, block->pool);
    use->used_bytes -= block->bytes;
    pools->used_bytes -= block->bytes;
}
