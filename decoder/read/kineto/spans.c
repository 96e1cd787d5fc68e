#include "decoder/read/kineto/spans.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "decoder/read/kineto/shapes.h"

/* Microseconds since 1970 fit, and so does any sum of two. */
#define MAX_NS 0x1p62L
#define MAX_LENGTH_NS (1LL << 54)

enum {
    MAX_TEXT_BYTES = 64 << 20,
    MAX_STACK_DEPTH = 256,
};

struct known {
    uint64_t key;
    uint32_t id;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

uint32_t *kl_kineto_place_of(struct kl_kineto *kineto, uint64_t key)
{
    struct kl_trace *trace = kineto->trace;
    struct known *known = kl_table_find(&kineto->ids, key);
    if (!known && (trace->names.appended >= KL_MAX_NAME_ID - KL_MAX_DEVICES ||
                   trace->names.text_bytes > MAX_TEXT_BYTES ||
                   kineto->ids.count > (size_t)2 * KL_MAX_NAME_ID)) {
        trace->lost[KL_LOSS_NAMES]++;
        return NULL;
    }
    return &(known ? known : (struct known *)kl_table_get(&kineto->ids, key))->id;
}

uint32_t kl_kineto_string(struct kl_kineto *kineto, const char *text, size_t length)
{
    uint32_t *id = kl_kineto_place_of(kineto, kl_hash_bytes(KL_NAME_STRING, text, length));
    if (id && !*id)
        *id = kl_names_append_string(&kineto->trace->names, text, length);
    return id ? *id : 0;
}

static uint32_t intern(struct kl_kineto *kineto, struct kl_name name)
{
    uint32_t *id =
        kl_kineto_place_of(kineto, kl_hash_bytes(name.kind, &name.frame, sizeof name.frame));
    if (id && !*id)
        *id = kl_names_append(&kineto->trace->names, name);
    return id ? *id : 0;
}

uint32_t kl_kineto_frame(struct kl_kineto *kineto, enum kl_name_kind kind, struct kl_frame frame)
{
    return frame.function ? intern(kineto, (struct kl_name){.kind = kind, .frame = frame}) : 0;
}

/* Parsed as an integer: a double has too few digits for nanoseconds since 1970. */
static bool read_ns(const char *text, int64_t *ns)
{
    const char *at = text;
    uint64_t value = 0;
    for (; isdigit((unsigned char)*at) && at - text < 16; at++)
        value = 10 * value + (uint64_t)(*at - '0');
    const char *point = at;
    at += *at == '.';
    for (unsigned digit = 0; digit < 3; digit++)
        value = 10 * value +
                (*point == '.' && isdigit((unsigned char)*at) ? (uint64_t)(*at++ - '0') : 0);
    *ns = (int64_t)value;
    if (!*at && at > text && value < (uint64_t)MAX_NS)
        return true;
    char *end = NULL;
    long double exact = strtold(text, &end) * 1000;
    *ns = fabsl(exact) < MAX_NS ? llroundl(exact) : 0;
    return end != text && fabsl(exact) < MAX_NS;
}

static uint64_t number_of(const struct kl_chrome_object *object, enum kl_chrome_key key)
{
    return strtoull(kl_chrome_text(object, key), NULL, 10);
}

/* 0 if the profile does not say, as ROCm's may not. */
static uint64_t dimensions_of(const struct kl_chrome_object *object, enum kl_chrome_key key)
{
    uint32_t size[3] = {1, 1, 1};
    const char *at = kl_chrome_text(object, key);
    if (!*at)
        return 0;
    for (unsigned axis = 0; axis < 3 && at && *at; axis++) {
        size[axis] = (uint32_t)strtoul(at, NULL, 10);
        at = strchr(at, ',');
        at = at ? at + 1 : NULL;
    }
    return kl_pack_dims(size[0], size[1], size[2]);
}

/* From "file(12): function". */
static uint32_t python_frame(struct kl_kineto *kineto, uint32_t caller, const char *text,
                             size_t length)
{
    const char *close = memmem(text, length, "): ", 3);
    const char *open = close ? memrchr(text, '(', (size_t)(close - text)) : NULL;
    if (!open || open == text || !isdigit((unsigned char)open[1]))
        return caller;
    struct kl_frame frame = {
        caller, kl_kineto_string(kineto, text, (size_t)(open - text)),
        kl_kineto_string(kineto, close + 3, length - (size_t)(close + 3 - text)),
        (uint32_t)strtoul(open + 1, NULL, 10)};
    return kl_kineto_frame(kineto, KL_NAME_PYTHON_FRAME, frame);
}

/* Innermost first, with a semicolon between. */
static uint32_t call_stack(struct kl_kineto *kineto, const char *text)
{
    size_t length = strlen(text);
    uint64_t key = kl_hash_bytes(0, text, length);
    const struct known *known = length ? kl_table_find(&kineto->ids, key) : NULL;
    uint32_t stack = 0;
    if (known || !length)
        return known ? known->id : 0;
    for (unsigned depth = 0; length && depth < MAX_STACK_DEPTH; depth++) {
        const char *before = memrchr(text, ';', length);
        const char *frame = before ? before + 1 : text;
        stack = python_frame(kineto, stack, frame, length - (size_t)(frame - text));
        length = before ? (size_t)(before - text) : 0;
    }
    uint32_t *id = kl_kineto_place_of(kineto, key);
    if (id)
        *id = stack;
    return stack;
}

/* The name without its API's prefix, or NULL. HIP has Ext, Module and other forms of a launch. */
static const char *plain_call_name(const char *name)
{
    static const char *const forms[] = {"Ext", "Hcc", "Module"};
    if (starts_with(name, "cu"))
        return name + strlen(starts_with(name, "cuda") ? "cuda" : "cu");
    if (!starts_with(name, "hip"))
        return NULL;
    name += strlen("hip");
    for (size_t index = 0; index < KL_COUNT(forms); index++)
        name += starts_with(name, forms[index]) ? strlen(forms[index]) : 0;
    return name;
}

static bool describe_call(struct kl_span *span, const char *name)
{
    /* The first that matches counts. */
    static const struct {
        const char *start;
        uint8_t kind;
        uint8_t op;
    } calls[] = {
        {"LaunchKernel", KL_LAUNCH, KL_LAUNCH_PLAIN},
        {"LaunchCooperativeKernel", KL_LAUNCH, KL_LAUNCH_COOPERATIVE},
        {"GraphLaunch", KL_GRAPH, KL_GRAPH_LAUNCH},
        {"Memcpy", KL_COPY, KL_COPY_UNIFIED},
        {"Memset", KL_MEMSET, 1},
        {"DeviceSynchronize", KL_SYNC, KL_SYNC_CONTEXT},
        {"CtxSynchronize", KL_SYNC, KL_SYNC_CONTEXT},
        {"StreamSynchronize", KL_SYNC, KL_SYNC_STREAM},
        {"EventSynchronize", KL_SYNC, KL_SYNC_EVENT},
        {"MallocAsync", KL_DRIVER_ALLOC, KL_SPACE_STREAM_ORDERED},
        {"FreeAsync", KL_DRIVER_FREE, KL_SPACE_STREAM_ORDERED},
        {"MallocHost", KL_DRIVER_ALLOC, KL_SPACE_PINNED},
        {"HostAlloc", KL_DRIVER_ALLOC, KL_SPACE_PINNED},
        {"HostMalloc", KL_DRIVER_ALLOC, KL_SPACE_PINNED},
        {"HostFree", KL_DRIVER_FREE, KL_SPACE_PINNED},
        {"FreeHost", KL_DRIVER_FREE, KL_SPACE_PINNED},
        {"Malloc", KL_DRIVER_ALLOC, KL_SPACE_DEVICE},
        {"Free", KL_DRIVER_FREE, KL_SPACE_DEVICE},
        {"MemCreate", KL_DRIVER_ALLOC, KL_SPACE_PHYSICAL},
        {"MemRelease", KL_DRIVER_FREE, KL_SPACE_PHYSICAL},
    };
    span->grid_is_in_threads =
        starts_with(name, "hipExtModule") || starts_with(name, "hipHccModule");
    name = plain_call_name(name);
    for (size_t index = 0; name && index < KL_COUNT(calls); index++) {
        if (!starts_with(name, calls[index].start))
            continue;
        span->kind = KL_SPAN_CALL;
        span->call_kind = calls[index].kind;
        span->call_op = calls[index].op;
        span->call_flags = calls[index].kind <= KL_MEMSET && strstr(name, "Async") ? KL_ASYNC : 0;
        return true;
    }
    return false;
}

/* Old traces have ranges and backward nodes among their operators. */
static void describe_operator(struct kl_kineto *kineto, struct kl_span *span,
                              const struct kl_chrome_object *event, bool is_range)
{
    const char *name = kl_chrome_text(event, KL_CHROME_NAME);
    const char *sequence = kl_chrome_text(event, KL_CHROME_SEQUENCE);
    span->kind = is_range ? KL_SPAN_RANGE : KL_SPAN_OPERATOR;
    span->id =
        isdigit((unsigned char)*sequence) ? (uint32_t)number_of(event, KL_CHROME_SEQUENCE) + 1 : 0;
    span->stack = call_stack(kineto, kl_chrome_text(event, KL_CHROME_CALL_STACK));
    const struct kl_framework_row *row = kl_range_means(name, KL_PROFILER_STEP);
    if (row) {
        span->kind = KL_SPAN_STEP;
        span->id = (uint32_t)strtoul(kl_after_prefix(row, name), NULL, 10);
        return;
    }
    if (kl_range_means(name, KL_OPTIMIZER_STEP)) {
        span->kind = KL_SPAN_OPTIMIZER;
    } else if (kl_range_means(name, KL_OPTIMIZER) || kl_range_means(name, KL_DATA_LOADING)) {
        span->kind = KL_SPAN_RANGE;
    } else if ((row = kl_range_means(name, KL_BACKWARD_NODE))) {
        span->kind = KL_SPAN_NODE;
        name = kl_after_prefix(row, name);
    } else if (!is_range && number_of(event, KL_CHROME_FORWARD_THREAD)) {
        span->kind = KL_SPAN_NODE;
    }
    span->name = kl_kineto_string(kineto, name, strlen(name));
    if (span->kind == KL_SPAN_OPERATOR && strstr(name, "::"))
        span->arguments = kl_kineto_arguments(kineto, event);
}

static void take_span(struct kl_kineto *kineto, const struct kl_chrome_object *event,
                      struct kl_span span)
{
    const char *category = kl_chrome_text(event, KL_CHROME_CATEGORY);
    const char *name = kl_chrome_text(event, KL_CHROME_NAME);
    if (strcmp(category, "cpu_op") == 0 || strcasecmp(category, "operator") == 0 ||
        strcmp(category, "user_annotation") == 0) {
        describe_operator(kineto, &span, event, *category == 'u');
    } else if (strcmp(category, "python_function") == 0) {
        span.kind = KL_SPAN_PYTHON;
        if (!(span.name = python_frame(kineto, 0, name, strlen(name))))
            return;
    } else if ((strcmp(category, "cuda_runtime") == 0 || strcmp(category, "cuda_driver") == 0 ||
                strcasecmp(category, "runtime") == 0) &&
               describe_call(&span, name)) {
        span.id = (uint32_t)number_of(event, KL_CHROME_CORRELATION);
        kineto->trace->identity.pid = (uint32_t)number_of(event, KL_CHROME_PROCESS);
        kineto->has_hip_calls |= starts_with(name, "hip");
    } else {
        kineto->has_counters |= strcmp(category, "cuda_profiler_range") == 0;
        return;
    }
    span.thread = (uint32_t)number_of(event, KL_CHROME_THREAD);
    *KL_PUSH(&kineto->spans) = span;
}

static enum kl_copy_op direction_of(const char *name)
{
    if (strstr(name, "HtoD") || strstr(name, "HtoA"))
        return KL_COPY_TO_DEVICE;
    if (strstr(name, "DtoH") || strstr(name, "AtoH"))
        return KL_COPY_TO_HOST;
    return strstr(name, "PtoP") ? KL_COPY_PEER : KL_COPY_ON_DEVICE;
}

static void take_gpu_span(struct kl_kineto *kineto, const struct kl_chrome_object *event,
                          struct kl_gpu_span gpu_span)
{
    const char *name = kl_chrome_text(event, KL_CHROME_NAME);
    uint64_t device = number_of(event, event->present >> KL_CHROME_DEVICE & 1 ? KL_CHROME_DEVICE
                                                                              : KL_CHROME_PROCESS);
    gpu_span.device = device < KL_MAX_DEVICES ? (uint8_t)device : 0;
    gpu_span.correlation = (uint32_t)number_of(event, KL_CHROME_CORRELATION);
    gpu_span.stream = (uint32_t)number_of(event, KL_CHROME_STREAM);
    gpu_span.size = number_of(event, KL_CHROME_BYTES);
    if (gpu_span.op == KL_WORK_KERNEL) {
        int32_t registers = event->present >> KL_CHROME_REGISTERS & 1
                                ? (int32_t)number_of(event, KL_CHROME_REGISTERS)
                                : -1;
        struct kl_kernel kernel = {kl_kineto_string(kineto, name, strlen(name)), registers, -1, -1};
        gpu_span.what = intern(kineto, (struct kl_name){.kind = KL_NAME_KERNEL, .kernel = kernel});
        gpu_span.size = dimensions_of(event, KL_CHROME_GRID);
        gpu_span.block = dimensions_of(event, KL_CHROME_BLOCK);
    } else if (gpu_span.op == KL_WORK_COPY) {
        gpu_span.what = direction_of(name);
        gpu_span.flags = strstr(name, "Pageable") ? KL_PAGEABLE : 0;
    }
    *KL_PUSH(&kineto->gpu_spans) = gpu_span;
}

static void take_event(struct kl_kineto *kineto, const struct kl_chrome_object *event)
{
    static const char *const gpu_categories[] = {
        [KL_WORK_KERNEL] = "kernel", [KL_WORK_COPY] = "memcpy", [KL_WORK_MEMSET] = "memset"};
    const char *category = kl_chrome_text(event, KL_CHROME_CATEGORY);
    int64_t start_ns = 0;
    int64_t length_ns = 0;
    if (*kl_chrome_text(event, KL_CHROME_PHASE) != 'X' ||
        !read_ns(kl_chrome_text(event, KL_CHROME_START), &start_ns) ||
        !read_ns(kl_chrome_text(event, KL_CHROME_LENGTH), &length_ns) || length_ns < 0 ||
        length_ns > MAX_LENGTH_NS)
        return;
    category += starts_with(category, "gpu_") ? 4 : 0;
    for (unsigned op = 0; op < KL_COUNT(gpu_categories); op++) {
        if (gpu_categories[op] && strcasecmp(category, gpu_categories[op]) == 0) {
            take_gpu_span(kineto, event,
                          (struct kl_gpu_span){start_ns, start_ns + length_ns, .op = (uint8_t)op});
            return;
        }
    }
    take_span(kineto, event,
              (struct kl_span){.start_ns = start_ns, .end_ns = start_ns + length_ns});
}

static void take(void *context, const struct kl_chrome_object *object)
{
    struct kl_kineto *kineto = context;
    uint64_t index =
        object->kind == KL_CHROME_GPU ? number_of(object, KL_CHROME_ID) : KL_MAX_DEVICES;
    const char *name = kl_chrome_text(object, KL_CHROME_NAME);
    if (object->kind == KL_CHROME_EVENT)
        take_event(kineto, object);
    else if (object->kind == KL_CHROME_JOB &&
             isdigit((unsigned char)*kl_chrome_text(object, KL_CHROME_RANK)))
        kineto->trace->identity.rank = (int32_t)(number_of(object, KL_CHROME_RANK) & INT32_MAX);
    else if (index < KL_MAX_DEVICES)
        kineto->device_properties[index] = (struct kl_device){
            .name = kl_kineto_string(kineto, name, strlen(name)),
            .multiprocessors = (uint32_t)number_of(object, KL_CHROME_MULTIPROCESSORS),
            .total_bytes = number_of(object, KL_CHROME_TOTAL_BYTES),
        };
}

struct kl_chrome_outcome kl_kineto_read(struct kl_kineto *kineto, const char *path)
{
    kineto->ids = KL_TABLE_OF(struct known);
    kineto->trace->identity.rank = -1;
    return kl_chrome_read(path, take, kineto);
}

void kl_kineto_free(struct kl_kineto *kineto)
{
    free(kineto->spans.item);
    free(kineto->gpu_spans.item);
    free(kineto->argument_words.item);
    kl_table_free(&kineto->ids);
}
