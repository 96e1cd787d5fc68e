#include "injector/peer_wait.h"

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"

static bool mark(enum kl_mark_op op)
{
    int saved_errno = 0;
    if (kl_session() != KL_SESSION_RECORDING || !kl_enter(&saved_errno))
        return false;
    kl_meter_begin(KL_COST_CALLS);
    struct kl_record record = {
        .kind = KL_MARK,
        .op = op,
        .field_count = KL_VALUE_FIELDS,
        .device = KL_NO_DEVICE,
        .stack = op == KL_MARK_PEERS_BEGIN ? kl_site() : 0,
        .ticks = kl_ticks(),
    };
    kl_stage(KL_LOSS_CALLS, &record);
    kl_meter_end();
    kl_leave(saved_errno);
    return true;
}

bool kl_peer_wait_begin(void)
{
    return !kl_sheds(KL_SHED_WAITS) && mark(KL_MARK_PEERS_BEGIN);
}

void kl_peer_wait_end(bool is_marked)
{
    if (is_marked)
        mark(KL_MARK_PEERS_END);
}
