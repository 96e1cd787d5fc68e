#include "libkernalin/sampling/stalls/python_threads.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "libkernalin/sampling/stalls/safe_copy.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/symbols.h"

enum {
    STATE_HEAD_BYTES = 184, /* reaches past the thread's id in each version */
    MAX_THREADS = 4096,     /* a list that changes meanwhile may seem to have a cycle */
    FIRST_STATIC_MINOR = 11,
    OLD_THREAD_HEAD = 8, /* in the interpreter's state, while that was on the heap */
};

struct state_head {
    _Alignas(uint64_t) char bytes[STATE_HEAD_BYTES];
};

/* Each only loads a word of the runtime's static memory. */
static struct {
    const char *(*_Atomic main_interpreter)(void);
    const char *(*_Atomic thread_head)(const char *interpreter);
    const char *(*_Atomic running_state)(void); /* of the whole process, before 3.12 */
} python;

void kl_python_threads_prepare(void)
{
    if (!kl_python_is_readable())
        return;
    python.thread_head = kl_symbol_in(RTLD_DEFAULT, "PyInterpreterState_ThreadHead");
    python.running_state = kl_symbol_in(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    python.main_interpreter = kl_symbol_in(RTLD_DEFAULT, "PyInterpreterState_Main");
}

static const char *first_state(void)
{
    const char *interpreter = python.main_interpreter ? python.main_interpreter() : NULL;
    const char *state = NULL;
    if (!interpreter || !python.thread_head)
        return NULL;
    if (kl_python_build().layout->minor >= FIRST_STATIC_MINOR)
        return python.thread_head(interpreter);
    return kl_safe_copy((void *)&state, interpreter + OLD_THREAD_HEAD, sizeof state) ? state : NULL;
}

typedef bool state_test(const struct state_head *head, uint64_t pthread);

/* The list has the newest first. A state that was made for a thread that has not started yet has
 * its maker's id, so the last match is the right one. */
static struct kl_python_thread find(const char *state, state_test *matches, uint64_t pthread,
                                    unsigned *match_count)
{
    struct kl_python_thread found = {0};
    struct state_head head;
    for (unsigned count = 0;
         state && count < MAX_THREADS && kl_safe_copy(&head, state, sizeof head); count++) {
        if (matches(&head, pthread)) {
            found = (struct kl_python_thread){
                state, kl_word_at(head.bytes, kl_python_build().layout->thread_id)};
            ++*match_count;
        }
        state = kl_pointer_at(head.bytes, KL_PY_NEXT_THREAD);
    }
    return found;
}

static bool is_of_thread(const struct state_head *head, uint64_t pthread)
{
    return kl_word_at(head->bytes, kl_python_build().layout->thread_id) == pthread;
}

/* Without the GIL, a thread that waits for a collection to end has the active status too. */
static bool is_active(const struct state_head *head, uint64_t unused)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    (void)unused;
    if (layout->attachment != KL_PY_ABSENT)
        return (int32_t)kl_word_at(head->bytes, layout->attachment) == KL_PY_ATTACHED;
    return kl_word_at(head->bytes, layout->thread_status) & KL_PY_STATUS_ACTIVE;
}

struct kl_python_thread kl_python_thread_of(uint64_t pthread)
{
    unsigned match_count = 0;
    return find(first_state(), is_of_thread, pthread, &match_count);
}

struct kl_python_thread kl_python_gil_holder(void)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    if (layout->thread_status != KL_PY_ABSENT) {
        unsigned active = 0;
        struct kl_python_thread last = find(first_state(), is_active, 0, &active);
        return active == 1 ? last : (struct kl_python_thread){0};
    }
    struct kl_python_thread holder = {python.running_state ? python.running_state() : NULL, 0};
    if (!holder.state ||
        !kl_safe_copy(&holder.pthread, holder.state + layout->thread_id, sizeof holder.pthread))
        holder.state = NULL;
    return holder;
}
