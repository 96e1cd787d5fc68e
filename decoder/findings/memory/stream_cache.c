/* Cache that lies idle on many streams. A block can be reused only on the stream that it was made
 * on. */
#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/memory_rule.h"
#include "decoder/model/memory/owners.h"

#define WARNING_SHARE 0.25
#define WARNING_BYTES (256 * KL_MIB)
#define INFO_SHARE 0.10
#define INFO_BYTES (64 * KL_MIB)

enum {
    /* Compute, copies and communication each have a stream on purpose, and a cache with it. */
    WARNING_STREAMS = 5,
    INFO_STREAMS = 3,
};

static bool find(const struct kl_rule_input *input)
{
    const struct kl_moment *peak = &input->memory->cache.moment[KL_AT_PEAK];
    uint64_t reserved = input->memory->cache.peak_reserved_bytes;
    struct kl_idle_streams idle = kl_idle_streams_at(peak);
    if (idle.count < INFO_STREAMS || !kl_is_at_least(idle.bytes, INFO_SHARE, INFO_BYTES, reserved))
        return false;
    /* A rebuilt opening has lost what was cached before the window, so it would show no gain. */
    uint64_t ceiling = idle.bytes - idle.bytes / idle.count;
    uint64_t gain = input->memory->script.initial_segments.count
                        ? ceiling
                        : kl_supposed_gain(input, KL_ONE_STREAM, ceiling);
    gain = gain < idle.bytes ? gain : idle.bytes;
    if (!kl_is_at_least(gain, INFO_SHARE, INFO_BYTES, reserved))
        return false;

    bool warns = idle.count >= WARNING_STREAMS &&
                 kl_is_at_least(gain, WARNING_SHARE, WARNING_BYTES, reserved) &&
                 !kl_warning_of(input, "pending-frees");
    struct kl_finding *finding = kl_add_finding(input, warns ? KL_WARNING : KL_INFO, KL_MEASURED,
                                                (double)gain / (double)reserved);
    kl_add_number(&finding->metrics, "gain_bytes", (double)gain);
    kl_add_number(&finding->metrics, "idle_bytes", (double)idle.bytes);
    kl_add_number(&finding->metrics, "streams", (double)idle.count);
    kl_add_number(&finding->metrics, "reserved_bytes", (double)peak->usage.reserved_bytes);
    kl_add_cache_rows(input, peak, "At the peak", &finding->table);
    kl_add_segment_creators(input, peak, KL_IDLE_STREAM_SEGMENTS, &finding->table);
    finding->site = kl_first_known_site(&finding->table);
    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title = kl_format(
        input->arena,
        "Cache on idle streams: %s of the %s reserved at the peak is cached on "
        "%zu streams that are not using it, mostly for %s. This is not a leak.",
        kl_bytes(idle.bytes).text, kl_bytes(peak->usage.reserved_bytes).text, idle.count, where);
    finding->advice = kl_format(input->arena,
                                "Create one stream and reuse it at %s: PyTorch reuses a cached "
                                "block only on the stream that allocated it. Frees up to %s.",
                                where, kl_bytes(gain).text);
    finding->wont_help = "allocator settings: under all of them, each stream has its own cache.";
    return true;
}

struct kl_check kl_check_stream_cache(const struct kl_rule_input *input)
{
    return kl_cache_check(input, kl_sees_cache(input) && find(input));
}
