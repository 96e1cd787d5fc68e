/* Stream capture and graphs. */
#include "injector/cuda/capture.h"
#include "injector/cuda/driver.h"
#include "libkernalin/stacks/site.h"

enum {
    MAX_ORIGINS = 16
};

/* The streams on which the open captures began; 0 is a free place. */
static _Atomic uint64_t origins[MAX_ORIGINS];

static bool swap_origin(uint64_t from, uint64_t to)
{
    for (unsigned index = 0; index < MAX_ORIGINS; index++) {
        uint64_t expected = from;
        if (atomic_compare_exchange_strong(&origins[index], &expected, to))
            return true;
    }
    return false;
}

bool kl_stream_began_capture(uint64_t stream)
{
    return stream != KL_LEGACY_STREAM && kl_capture_is_open() && swap_origin(stream, stream);
}

/* Only the driver knows which streams have joined a capture by waiting on its events. */
static bool is_capturing(uint64_t stream)
{
    return kl_driver()->is_capturing ? kl_ask_is_capturing(stream)
                                     : kl_stream_began_capture(stream);
}

void kl_mark_if_captured(const struct kl_call *call, struct kl_record *record)
{
    bool takes_stream = call->hook->stream_argument >= 0 || record->kind == KL_LAUNCH;
    bool is_work = record->kind != KL_GRAPH || record->op == KL_GRAPH_LAUNCH;
    if (takes_stream && is_work && is_capturing(record->field[KL_STREAM]))
        record->flags |= KL_CAPTURED;
}

static void before_graph(const struct kl_call *call, struct kl_record *record)
{
    record->stack = kl_site_unless_shed();
    record->field[KL_GRAPH_EXECUTABLE] = call->word[0];
}

static void before_rare(const struct kl_call *call, struct kl_record *record)
{
    (void)call;
    record->stack = kl_site_or_native();
}

static void after_instantiate(const struct kl_call *call, struct kl_record *record)
{
    record->field[KL_GRAPH_EXECUTABLE] = kl_output(call, record, 0);
    record->field[KL_GRAPH_TEMPLATE] = call->word[1];
}

static void before_begin_capture(const struct kl_call *call, struct kl_record *record)
{
    atomic_fetch_add(&kl_capture_edges, 1);
    before_rare(call, record);
}

static void after_begin_capture(const struct kl_call *call, struct kl_record *record)
{
    (void)call;
    if (record->result == 0) {
        swap_origin(0, record->field[KL_STREAM]);
        atomic_fetch_add(&kl_open_captures, 1);
    }
    atomic_fetch_add(&kl_capture_edges, 1);
}

/* A capture that was invalidated ends with an error. Counting too many open captures costs only
 * time, so a failed call ends a capture only if the driver confirms that. */
static void after_end_capture(const struct kl_call *call, struct kl_record *record)
{
    uint64_t stream = record->field[KL_STREAM];
    record->field[KL_GRAPH_TEMPLATE] = kl_output(call, record, 1);
    if (record->result != 0 && (!kl_stream_began_capture(stream) || is_capturing(stream)))
        return;
    swap_origin(stream, 0);
    if (atomic_fetch_sub(&kl_open_captures, 1) <= 0)
        atomic_fetch_add(&kl_open_captures, 1);
}

#define GRAPH .kind = KL_GRAPH, .field_count = KL_GRAPH_FIELDS

const struct kl_wrapper kl_wrap_graph = {GRAPH, .before = before_graph};
const struct kl_wrapper kl_wrap_instantiate = {GRAPH, .before = before_rare,
                                               .after = after_instantiate};
const struct kl_wrapper kl_wrap_begin_capture = {GRAPH, .before = before_begin_capture,
                                                 .after = after_begin_capture};
const struct kl_wrapper kl_wrap_end_capture = {GRAPH, .before = before_rare,
                                               .after = after_end_capture};
