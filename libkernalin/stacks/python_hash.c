#include "libkernalin/stacks/python_hash.h"

#include <dlfcn.h>
#include <pthread.h>

#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/ring/writers.h"
#include "libkernalin/symbols.h"

typedef void (*destructor)(void *object);

KL_HOT_DATA struct kl_frame_reader kl_frame_reader;

static struct {
    _Atomic(destructor) free_code;
    const char *(*thread_state)(void);
    uintptr_t runtime; /* the interpreter's static data */
    size_t runtime_bytes;
} python;

static void count_and_free_code(void *code)
{
    atomic_fetch_add(&kl_frame_reader.freed_code_count, 1);
    atomic_load (&python.free_code)(code);
}

/* Python's own means, a code watcher or a code object's extra data, need the GIL. */
static void count_freed_code(const struct kl_python_layout *layout, char *code_type)
{
    _Atomic(destructor) *slot =
        (_Atomic(destructor) *)(code_type + kl_python_offset(layout, KL_PY_TYPE_DESTRUCTOR));
    destructor none = NULL;
    destructor original = atomic_load(slot);
    if (original != count_and_free_code)
        atomic_compare_exchange_strong(&python.free_code, &none, original);
    atomic_store(slot, count_and_free_code);
}

static void find_runtime(void)
{
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    void *runtime = kl_symbol_in(RTLD_DEFAULT, "_PyRuntime");
    if (!runtime || !dladdr1(runtime, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
        place.dli_saddr != runtime)
        return;
    python.runtime = (uintptr_t)runtime;
    python.runtime_bytes = symbol->st_size;
}

void kl_frame_reader_prepare(const struct kl_python_layout *layout, void *code_type,
                             const char *(*thread_state)(void), int (*is_finalizing)(void))
{
    kl_frame_reader.thread_id = layout->thread_id;
    kl_frame_reader.thread_frame = layout->thread_frame;
    kl_frame_reader.c_frame = layout->c_frame;
    kl_frame_reader.previous = layout->previous;
    kl_frame_reader.instruction = layout->instruction;
    kl_frame_reader.code = (int16_t)(layout->index_bytes ? layout->code : KL_PY_ABSENT);
    kl_frame_reader.is_finalizing = is_finalizing;
    python.thread_state = thread_state;
    find_runtime();
    count_freed_code(layout, code_type);
}

/* One for each writer. They are too large for thread-local storage, of which a library that is
 * loaded late gets little. */
static struct kl_walk *walks;

bool kl_walks_open(void)
{
    walks = kl_pages(KL_MAX_WRITERS * sizeof *walks);
    return walks != NULL;
}

/* Prefetching an unmapped address would cost a walk of the page tables each time. */
__attribute__((cold, noinline)) bool kl_walk_claim(void)
{
    uint32_t count = 0;
    if (!kl_self.writer)
        return false;
    struct kl_walk *walk = kl_self.walk = &walks[kl_self.writer - kl_writers(&count)];
    walk->seed = 0;
    for (size_t index = 0; index < KL_WALKED_FRAMES + KL_FRAMES_AHEAD; index++)
        walk->walked[index].frame = (const char *)walk;
    return true;
}

/* From 3.11 the first thread's state is static. It can pass to another thread, but is never freed,
 * so that thread need not ask for it again. */
__attribute__((noinline)) const char *kl_python_ask_thread_state(void)
{
    const char *state = python.thread_state();
    if ((uintptr_t)state - python.runtime < python.runtime_bytes) {
        kl_self.python_state = state;
        kl_self.pthread = (uint64_t)pthread_self();
    }
    return state;
}

/* Up to 3.10 a frame has the index of its instruction. */
__attribute__((noinline)) uint64_t kl_python_hash_rest(uint64_t hash, const char *frame,
                                                       const char *base)
{
    const struct kl_frame_reader *reader = &kl_frame_reader;
    for (unsigned depth = 0; frame && frame != base && depth < KL_MAX_PYTHON_FRAMES; depth++) {
        uint64_t place = kl_word_at(frame, reader->instruction);
        if (reader->code != KL_PY_ABSENT)
            hash = kl_python_hash_step(hash, kl_word_at(frame, reader->code));
        hash = kl_python_hash_step(hash, reader->code == KL_PY_ABSENT ? place : (uint32_t)place);
        frame = kl_pointer_at(frame, reader->previous);
    }
    return hash;
}
