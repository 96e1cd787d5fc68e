/* Tries the allocator settings that are worth trying, and ranks them. */
#ifndef KL_REPLAY_CONF_SEARCH_H
#define KL_REPLAY_CONF_SEARCH_H

#include "decoder/replay/whatif.h"

struct kl_ranking {
    struct kl_prediction *item; /* best first, in the arena; the recorded settings are one */
    size_t count;
};

/* A brief search tries one value of each setting. */
struct kl_ranking kl_search_confs(const struct kl_whatif *whatif, bool briefly);

/* The best setting that the trace does not rule out, if it beats the recorded settings; else
 * NULL. */
const struct kl_prediction *kl_best_change(const struct kl_whatif *whatif,
                                           const struct kl_ranking *ranking);

#endif
