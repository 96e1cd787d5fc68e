#include "decoder/read/kineto/profile.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/read/input.h"
#include "decoder/read/kineto/nesting.h"
#include "decoder/read/kineto/shapes.h"

/* Far beyond any run, and small enough that sums and differences of times cannot overflow. */
#define MAX_NS (1LL << 58)

struct link {
    uint64_t correlation;
    uint32_t gpu_span; /* the first, plus one */
    uint32_t call;
};

struct profile_reader {
    struct kl_kineto kineto;
    kl_span_edges span_edges;
    struct kl_table links;
    int64_t origin_ns;
    size_t next;
    uint8_t first_device;
    uint8_t device; /* of the latest work */
};

static int earliest_first(const void *left, const void *right)
{
    const struct kl_span_edge *one = left;
    const struct kl_span_edge *other = right;
    int order = KL_DESCENDING(other->ns, one->ns);
    order = order ? order : KL_DESCENDING(other->kind, one->kind);
    return order ? order : KL_DESCENDING(other->index, one->index);
}

static uint64_t in_blocks(uint64_t threads, uint64_t block)
{
    uint32_t blocks[3];
    for (unsigned axis = 0; axis < KL_COUNT(blocks); axis++) {
        uint64_t each = kl_dim(block, axis);
        blocks[axis] = each ? (uint32_t)((kl_dim(threads, axis) + each - 1) / each) : 0;
    }
    return kl_pack_dims(blocks[0], blocks[1], blocks[2]);
}

/* GPU work may start before its call has returned, but its event still comes after the call's. */
static void add_gpu_spans(struct profile_reader *profile)
{
    const struct kl_kineto *kineto = &profile->kineto;
    for (size_t index = 0; index < profile->span_edges.count; index++) {
        const struct kl_span_edge *span_edge = &profile->span_edges.item[index];
        const struct kl_span *span = &kineto->spans.item[span_edge->index];
        if (span_edge->kind == KL_CALL_RETURNS && span->id && kl_kind_is_work(span->call_kind))
            ((struct link *)kl_table_get(&profile->links, span->id))->call = span_edge->index + 1;
    }
    for (uint32_t index = 0; index < kineto->gpu_spans.count; index++) {
        struct kl_gpu_span *gpu_span = &kineto->gpu_spans.item[index];
        struct link *link = kl_table_find(&profile->links, gpu_span->correlation);
        int64_t returned_ns = link ? kineto->spans.item[link->call - 1].end_ns : INT64_MIN;
        if (link && kineto->spans.item[link->call - 1].grid_is_in_threads)
            gpu_span->size = in_blocks(gpu_span->size, gpu_span->block);
        if (link && !link->gpu_span)
            link->gpu_span = index + 1;
        *KL_PUSH(&profile->span_edges) = (struct kl_span_edge){
            gpu_span->start_ns > returned_ns ? gpu_span->start_ns : returned_ns, index,
            KL_GPU_SPAN_BEGINS, 0};
        profile->origin_ns =
            gpu_span->start_ns < profile->origin_ns ? gpu_span->start_ns : profile->origin_ns;
    }
}

static void add_operator_calls(struct profile_reader *profile)
{
    struct kl_kineto *kineto = &profile->kineto;
    KL_LIST(struct kl_operator_kernel) kernels = {0};
    for (size_t index = 0; index < profile->links.count; index++) {
        const struct link *link = kl_table_at(&profile->links, index);
        const struct kl_span *call = &kineto->spans.item[link->call - 1];
        const struct kl_gpu_span *work =
            link->gpu_span ? &kineto->gpu_spans.item[link->gpu_span - 1] : NULL;
        if (work && work->op == KL_WORK_KERNEL && call->call_kind == KL_LAUNCH &&
            call->operator_span)
            *KL_PUSH(&kernels) = (struct kl_operator_kernel){
                call->operator_span - 1, {call->stack, work->what, work->size, 1}};
    }
    kl_kineto_add_calls(kineto, kernels.item, kernels.count);
    free(kernels.item);
}

/* The one model that the file lists, if there is no other. */
static struct kl_device only_model(const struct kl_kineto *kineto)
{
    const struct kl_device *listed = kineto->device_properties;
    for (unsigned device = 1; device < KL_MAX_DEVICES; device++) {
        if (listed[device].name && listed[device].name != listed->name)
            return (struct kl_device){0};
    }
    return *listed;
}

/* The file lists every GPU of the machine, and only those with work are the job's. ROCm's work may
 * have a number that counts the CPUs too. */
static void add_devices(struct profile_reader *profile, struct kl_names *names)
{
    struct kl_kineto *kineto = &profile->kineto;
    for (size_t index = kineto->gpu_spans.count; index--;) {
        unsigned device = profile->device = kineto->gpu_spans.item[index].device;
        if (!kineto->device_properties[device].name)
            kineto->device_properties[device] = only_model(kineto);
        kineto->device_properties[device].index = device;
        if (!names->device_id[device])
            names->device_id[device] = kl_names_append(
                names, (struct kl_name){.kind = KL_NAME_DEVICE,
                                        .device = kineto->device_properties[device]});
    }
}

static void adjust_source(struct kl_source *source, const struct kl_kineto *kineto)
{
    if (kineto->has_hip_calls) {
        source->is_of_rocm = true;
        source->capabilities &= ~(unsigned)KL_PINNED_MEMORY;
        source->lacks[0].reason = "a profile does not show the allocator's segments and blocks; "
                                  "give a snapshot from torch.cuda.memory._dump_snapshot()";
    }
    if (kineto->has_counters && !kineto->gpu_spans.count) {
        source->if_too_short = "the profile has counters in place of GPU times";
        source->if_no_gpu_work = "Its kernels ran, but were profiled for counters and so have no "
                                 "times; profile without profiler_metrics.";
    }
}

static bool is_json(int fd)
{
    char start[4096] = "";
    kl_read_at(fd, 0, start, sizeof start - 1);
    const char *text = start + strspn(start, "\xef\xbb\xbf \t\r\n");
    return *text == '{' || *text == '[';
}

static const char *open_profile(struct kl_trace *trace, int fd, const char *path,
                                struct kl_arena *arena)
{
    close(fd);
    struct profile_reader *profile = kl_new(1, sizeof *profile);
    struct kl_kineto *kineto = &profile->kineto;
    trace->reader_state = profile;
    kineto->trace = trace;
    profile->links = KL_TABLE_OF(struct link);
    struct kl_chrome_outcome outcome = kl_kineto_read(kineto, path);
    if (outcome.exceeded_limit)
        return kl_format(arena, "%s; export it again from torch.profiler, with fewer steps",
                         outcome.exceeded_limit);
    if (!kineto->spans.count && !kineto->gpu_spans.count)
        return outcome.is_cut ? "is JSON that is cut off before any event of torch.profiler's; "
                                "export or copy it again"
                              : "is JSON, but holds no operator, CUDA call or kernel of "
                                "torch.profiler's; give the file that export_chrome_trace() "
                                "wrote after some work";
    trace->rank = trace->identity.rank;
    adjust_source(&trace->source, kineto);
    /* The file is not in time order, so a cut takes events from anywhere. */
    trace->end_is_damaged = trace->lacks_calls = outcome.is_cut;
    trace->unreadable_chunks = outcome.faults;
    kl_unnest(kineto, &profile->span_edges);
    profile->origin_ns = kineto->spans.count ? kineto->spans.item[0].start_ns : INT64_MAX;
    add_gpu_spans(profile);
    add_operator_calls(profile);
    trace->origin_ns = profile->origin_ns > 0 ? profile->origin_ns : 0;
    add_devices(profile, &trace->names);
    profile->first_device = profile->device;
    kl_sort(profile->span_edges.item, profile->span_edges.count, sizeof *profile->span_edges.item,
            earliest_first);
    return NULL;
}

static void close_profile(void *reader_state)
{
    struct profile_reader *profile = reader_state;
    kl_kineto_free(&profile->kineto);
    kl_table_free(&profile->links);
    free(profile->span_edges.item);
    free(profile);
}

static int64_t since_origin(const struct profile_reader *profile, int64_t ns)
{
    uint64_t elapsed = (uint64_t)ns - (uint64_t)profile->origin_ns;
    return elapsed < MAX_NS ? (int64_t)elapsed : MAX_NS;
}

static void copy_work_fields(struct kl_record *record, const struct kl_gpu_span *gpu_span)
{
    record->device = gpu_span->device;
    record->flags |= gpu_span->flags;
    record->field[KL_STREAM] = gpu_span->stream;
    record->field[KL_LAUNCH_KERNEL] = gpu_span->what;
    record->field[KL_LAUNCH_GRID] = gpu_span->size;
    record->field[KL_LAUNCH_BLOCK] = gpu_span->block;
}

/* What a call did is known only from the GPU span that it led to. */
static void give_call(struct profile_reader *profile, const struct kl_span *call,
                      struct kl_event *event)
{
    struct kl_record *record = &event->record;
    bool is_work = kl_kind_is_work(call->call_kind);
    const struct link *link = is_work ? kl_table_find(&profile->links, call->id) : NULL;
    const struct kl_gpu_span *gpu_span =
        link && link->gpu_span ? &profile->kineto.gpu_spans.item[link->gpu_span - 1] : NULL;
    event->duration_ns = call->end_ns - call->start_ns;
    *record = (struct kl_record){.kind = call->call_kind,
                                 .op = call->call_op,
                                 .flags = call->call_flags,
                                 .stack = call->stack,
                                 .sequence = is_work ? call->id : 0};
    if (gpu_span) {
        copy_work_fields(record, gpu_span);
        profile->device = gpu_span->device;
        record->field_count =
            record->kind == KL_GRAPH
                ? 1
                : (record->kind == KL_LAUNCH ? KL_LAUNCH_FIELDS : KL_RANGE_FIELDS);
    }
    if (record->kind != KL_LAUNCH)
        record->field[KL_VALUE] = 0;
    if (gpu_span && record->kind == KL_COPY && gpu_span->op == KL_WORK_COPY)
        record->op = (uint8_t)gpu_span->what;
    record->device = profile->device;
}

static void give_gpu_span(const struct profile_reader *profile, const struct kl_gpu_span *gpu_span,
                          struct kl_record *record)
{
    *record = (struct kl_record){
        .kind = KL_ACTIVITY,
        .op = gpu_span->op,
        .field_count = KL_ACTIVITY_FIELDS,
        .sequence = gpu_span->correlation,
        .field[KL_WORK_NS] = (uint64_t)(gpu_span->end_ns - gpu_span->start_ns),
        .field[KL_WORK_START] = (uint64_t)since_origin(profile, gpu_span->start_ns),
    };
    copy_work_fields(record, gpu_span);
}

static void give_mark(const struct kl_span_edge *span_edge, const struct kl_span *span,
                      struct kl_record *record)
{
    *record = (struct kl_record){.kind = KL_MARK, .op = KL_MARK_BACKWARD, .device = KL_NO_DEVICE};
    if (span_edge->kind == KL_STEP_ENDS) {
        record->op = KL_MARK_OPTIMIZER;
        record->flags = KL_OPENS_STEP;
        record->field_count = KL_MARK_FIELDS;
        record->field[KL_VALUE] = span->name;
        record->field[KL_MARK_STEP] = span->kind == KL_SPAN_STEP ? span->id : 0;
    } else if (span_edge->kind != KL_BACKWARD_BEGINS) {
        bool begins = span_edge->kind == KL_RANGE_BEGINS;
        record->kind = KL_ANNOTATION;
        record->op = begins ? KL_ANNOTATION_BEGIN : KL_ANNOTATION_END;
        record->stack = begins ? span->stack : 0;
        record->field_count = KL_ANNOTATION_FIELDS;
        record->field[KL_VALUE] = begins ? span->name : 0;
        record->field[KL_ANNOTATION_DEPTH] = span_edge->depth;
    }
}

static bool next_event(struct kl_trace *trace, struct kl_event *event)
{
    struct profile_reader *profile = trace->reader_state;
    if (profile->next == profile->span_edges.count)
        return false;
    const struct kl_span_edge *span_edge = &profile->span_edges.item[profile->next++];
    trace->progress = (double)profile->next / (double)profile->span_edges.count;
    *event = (struct kl_event){.signal = KL_HAPPENED, .ns = since_origin(profile, span_edge->ns)};
    if (span_edge->kind == KL_GPU_SPAN_BEGINS) {
        give_gpu_span(profile, &profile->kineto.gpu_spans.item[span_edge->index], &event->record);
        return true;
    }
    const struct kl_span *span = &profile->kineto.spans.item[span_edge->index];
    event->thread = span->thread;
    if (span_edge->kind == KL_CALL_RETURNS)
        give_call(profile, span, event);
    else
        give_mark(span_edge, span, &event->record);
    return true;
}

static void rewind_profile(struct kl_trace *trace)
{
    struct profile_reader *profile = trace->reader_state;
    profile->next = 0;
    profile->device = profile->first_device;
}

static void describe_damage(const struct kl_trace *trace, struct kl_arena *arena,
                            kl_sentences *sentences)
{
    if (trace->end_is_damaged)
        *KL_PUSH(sentences) = "The profile is cut off, and was read as far as it goes. Steps that "
                              "lack their GPU work are left out.";
    if (trace->unreadable_chunks)
        *KL_PUSH(sentences) = kl_format(
            arena, "The profile is not valid JSON in %s place%s; the rest was read.",
            kl_number((double)trace->unreadable_chunks).text, kl_plural(trace->unreadable_chunks));
}

const struct kl_reader kl_profile_reader = {
    .source =
        {
            .name = "profile",
            .title = "A torch.profiler trace",
            .capabilities = KL_DRIVER_CALLS | KL_TIMES | KL_EXACT_GPU_TIMES | KL_PINNED_MEMORY,
            .lacks = {{KL_ALLOCATOR_EVENTS,
                       .reason = "a profile does not show the allocator's segments and "
                                 "blocks; record the job with `kernalin run`"},
                      {KL_ENDING, .reason = "a profile does not show how a rank ended; record the "
                                            "job with `kernalin run`"},
                      {KL_PINNED_MEMORY,
                       .reason = "ROCm's profiles do not say which memory is pinned"}},
            .is_from_pytorch = true,
            .profiles_operators = true,
            .times_steps_on_cpu = true,
            .if_damaged = "part of the profile is missing; export or copy it again",
            .if_too_short = "the profile has no whole step with its GPU work; profile several "
                            "steps, with ProfilerActivity.CUDA",
            .if_no_shapes = "the profile has no shapes; profile with record_shapes=True",
            .if_no_gpu_work = "The profile has no GPU work; profile with ProfilerActivity.CUDA.",
        },
    .recognizes = is_json,
    .open = open_profile,
    .next = next_event,
    .rewind = rewind_profile,
    .close = close_profile,
    .describe_damage = describe_damage,
};
