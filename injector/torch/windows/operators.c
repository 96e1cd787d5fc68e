/* While any RecordFunction callback wants inputs, the dispatcher boxes each operator's arguments
 * and passes them to runRecordFunction. So we enable an empty callback for the length of a window,
 * and wrap that function. */
#include "injector/torch/windows/operators.h"

#include <string.h>

#include "injector/torch/interpose.h"
#include "injector/torch/version.h"
#include "injector/torch/windows/arguments.h"
#include "injector/torch/windows/room.h"
#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/window.h"

#define LIBRARY "libtorch_cpu.so"
#define RUN                                                                              \
    "_ZN3c1010Dispatcher17runRecordFunctionERN2at14RecordFunctionESt17reference_wrapper" \
    "IKNS_14FunctionSchemaEENS_11DispatchKeyE"
#define WITH_ARGUMENTS "NS_8ArrayRefIKNS_6IValueEEE"

enum {
    MAX_DEPTH = 16,
    THREADS = 32, /* that are inside operators at one moment */
    PRIORITY_SHAPES = 8,
    /* From 2.3 to 2.8, boxing a scalar of 2^63 or more throws, where the operator would not. */
    LAST_RELEASE_WITHOUT_UINT64 = 202,
    FIRST_RELEASE_BOXING_UINT64 = 209,
};

/* An at::RecordFunctionCallback. It is passed on the stack, so one that has grown finds zeros. */
struct callback {
    const void *start;
    const void *end;
    double probability;
    bool for_operators;
    bool for_other_scopes[9];
    bool needs_inputs;
    uint8_t zeros[64];
};

struct open_operator {
    const void *record_function;
    const char *name; /* NULL if it is not to be recorded */
    uint8_t device;
    struct kl_operator_call call;
    struct kl_operator_launch launch[KL_MAX_OPERATOR_LAUNCHES];
    uint64_t argument_words[KL_MAX_ARGUMENT_WORDS];
};

struct kl_open_operators {
    _Alignas(64) _Atomic bool is_taken;
    struct open_operator level[MAX_DEPTH];
};

enum callback_state {
    UNADDED,
    CHANGING,
    ENABLED,
    DISABLED,
    UNUSABLE,
};

static struct {
    _Atomic int state;
    uint64_t handle;
    void (*enable)(uint64_t handle);
    void (*disable)(uint64_t handle);
    struct kl_open_operators *_Atomic threads;
} callback;

static const char *why_unwanted(void)
{
    unsigned release = kl_torch_release();
    bool is_safe = release >= FIRST_RELEASE_BOXING_UINT64 ||
                   (release && release <= LAST_RELEASE_WITHOUT_UINT64);
    if (kl_window_shapes() == KL_SHAPES_OFF)
        return "KERNALIN_SHAPES is off";
    return is_safe || kl_window_shapes() == KL_SHAPES_ON
               ? NULL
               : "before PyTorch 2.9, set KERNALIN_SHAPES=on unless the job has uint64 scalars";
}

static bool add_callback(void)
{
    KL_DEFER_CANCELLATION();
    const char *why = why_unwanted();
    uint64_t (*add)(struct callback) =
        kl_symbol_in_loaded(LIBRARY, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
    callback.enable = kl_symbol_in_loaded(LIBRARY, "_ZN2at16reenableCallbackEm");
    callback.disable = kl_symbol_in_loaded(LIBRARY, "_ZN2at15disableCallbackEm");
    bool is_known = kl_symbol_in_loaded(LIBRARY, RUN "NS_14DispatchKeySetE" WITH_ARGUMENTS) ||
                    kl_symbol_in_loaded(LIBRARY, RUN WITH_ARGUMENTS);
    bool is_usable = !why && add && callback.enable && callback.disable && is_known;
    struct kl_open_operators *threads = is_usable ? kl_pages(THREADS * sizeof *threads) : NULL;
    callback.threads = threads;
    if (!why && !threads)
        why = "this PyTorch's dispatcher is not one that Kernalin knows";
    kl_state_fact(KL_FACT_OPERATORS, why ? why : KL_OPERATORS_ON);
    if (!why)
        callback.handle =
            add((struct callback){.probability = 1, .for_operators = true, .needs_inputs = true});
    return !why;
}

static bool begins_change(int from)
{
    return atomic_load_explicit(&callback.state, memory_order_relaxed) == from &&
           atomic_compare_exchange_strong(&callback.state, &from, CHANGING);
}

void kl_note_operator_tensor(uint64_t bytes)
{
    if (kl_self.operator_depth) {
        kl_self.operators->level[kl_self.operator_depth - 1].call.made_bytes += bytes;
    } else if (begins_change(UNADDED)) {
        atomic_store(&callback.state, add_callback() ? ENABLED : UNUSABLE);
    } else if (begins_change(DISABLED)) {
        callback.enable(callback.handle);
        atomic_store(&callback.state, ENABLED);
    }
}

static bool claim_levels(void)
{
    struct kl_open_operators *threads = callback.threads;
    for (unsigned probe = 0; threads && probe < THREADS; probe++) {
        kl_self.operators = &threads[(kl_self.id + probe) % THREADS];
        if (!atomic_exchange_explicit(&kl_self.operators->is_taken, true, memory_order_acquire))
            return true;
    }
    return false;
}

/* A launch from too deep within would be taken for the last level's own. */
static void open_level(const void *record_function, const char *name,
                       const struct kl_boxed_value *arguments, size_t count)
{
    if (kl_self.operator_depth == MAX_DEPTH) {
        kl_self.operators->level[MAX_DEPTH - 1].name = NULL;
    } else if (kl_self.operator_depth || claim_levels()) {
        struct open_operator *level = &kl_self.operators->level[kl_self.operator_depth++];
        level->record_function = record_function;
        level->name = name;
        level->call = (struct kl_operator_call){.argument_words = (uint16_t)kl_describe_arguments(
                                                    arguments, count, level->argument_words)};
    }
}

/* Once the window has closed, the operators that are open still see those within them. */
static void begin(const void *record_function, const struct kl_std_string *schema_name,
                  const struct kl_boxed_value *arguments, size_t count)
{
    int saved_errno = 0;
    if (atomic_load_explicit(&callback.state, memory_order_relaxed) != ENABLED &&
        !kl_self.operator_depth)
        return;
    if (!kl_enter(&saved_errno))
        return;
    bool is_wanted =
        kl_session() == KL_SESSION_RECORDING && kl_window_is_open() && !kl_sheds(KL_SHED_STACKS);
    if (is_wanted || kl_self.operator_depth) {
        uint64_t since_ticks = kl_ticks();
        open_level(record_function, schema_name->text, arguments, count);
        kl_window_spend(1);
        kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    } else if (begins_change(ENABLED)) {
        callback.disable(callback.handle);
        atomic_store(&callback.state, DISABLED);
    }
    kl_leave(saved_errno);
}

KL_INTERPOSE(LIBRARY, RUN "NS_14DispatchKeySetE" WITH_ARGUMENTS, void, run,
             (void *record_function, const struct kl_std_string *schema, uint64_t key,
              uint64_t keys, const struct kl_boxed_value *arguments, size_t count))
{
    KL_ORIGINAL(run)(record_function, schema, key, keys, arguments, count);
    begin(record_function, schema, arguments, count);
}

KL_INTERPOSE(LIBRARY, RUN WITH_ARGUMENTS, void, run_without_keys,
             (void *record_function, const struct kl_std_string *schema, uint64_t key,
              const struct kl_boxed_value *arguments, size_t count))
{
    KL_ORIGINAL(run_without_keys)(record_function, schema, key, arguments, count);
    begin(record_function, schema, arguments, count);
}

void kl_note_operator_launch(const struct kl_record *launch)
{
    struct open_operator *level = &kl_self.operators->level[kl_self.operator_depth - 1];
    struct kl_operator_launch made = {launch->stack, (uint32_t)launch->field[KL_LAUNCH_KERNEL],
                                      launch->field[KL_LAUNCH_GRID], 0};
    level->device = launch->device;
    kl_count_operator_launch(&level->call, level->launch, made);
}

static uint32_t add_entry(const struct open_operator *level, uint16_t bytes)
{
    uint64_t key = kl_hash_mix((uint64_t)level->launch->stack << 32 | level->call.name, UINT32_MAX);
    uint32_t id = 0;
    kl_dictionary_lock();
    uint32_t shapes = kl_room_tally(key);
    if (kl_take_room(KL_ROOM_FOR_OPERATORS, kl_name_bytes(bytes), shapes < PRIORITY_SHAPES)) {
        id = kl_intern(KL_NAME_OPERATOR_CALL, &level->call, bytes);
        kl_set_room_tally(key, shapes + 1);
    }
    kl_dictionary_unlock();
    return id;
}

/* The record is only detail, so it leaves half of the staging blocks to the job's events. */
static void record_call(struct open_operator *level)
{
    size_t launch_bytes = level->call.launch_count * sizeof *level->launch;
    size_t argument_bytes = level->call.argument_words * sizeof *level->argument_words;
    uint16_t bytes = (uint16_t)(sizeof level->call + launch_bytes + argument_bytes);
    level->call.name = kl_string_id(level->name);
    memmove((char *)level->launch + launch_bytes, level->argument_words, argument_bytes);
    uint32_t id = kl_dictionary_find(KL_NAME_OPERATOR_CALL, &level->call, bytes);
    struct kl_record record = {
        .kind = KL_OPERATOR,
        .field_count = KL_VALUE_FIELDS,
        .device = level->device,
        .ticks = kl_ticks(),
        .field[KL_VALUE] = id ? id : add_entry(level, bytes),
    };
    if (record.field[KL_VALUE] && kl_staging_free_blocks() > kl_file.block_count / 2)
        kl_stage(KL_LOSS_CALLS, &record);
}

/* What an operator such as empty() made belongs to the one that called it. If another thread has
 * disabled the callback meanwhile, the launches may be those of an operator that went unseen. */
void kl_note_operator_end(const void *record_function)
{
    unsigned depth = kl_self.operator_depth;
    int saved_errno = 0;
    while (depth && kl_self.operators->level[depth - 1].record_function != record_function)
        depth--;
    if (!depth--)
        return;
    struct open_operator *level = &kl_self.operators->level[depth];
    if (!level->call.launch_count && depth) {
        level[-1].call.made_bytes += level->call.made_bytes;
    } else if (level->call.launch_count && level->name && callback.state == ENABLED &&
               kl_session() == KL_SESSION_RECORDING && kl_enter(&saved_errno)) {
        uint64_t since_ticks = kl_ticks();
        record_call(level);
        kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
        kl_leave(saved_errno);
    }
    kl_self.operator_depth = (uint8_t)depth;
    if (!depth)
        atomic_store_explicit(&kl_self.operators->is_taken, false, memory_order_release);
}
