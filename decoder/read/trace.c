#include "decoder/read/trace.h"

#include <stdlib.h>
#include <unistd.h>

#include "decoder/read/foreign.h"
#include "decoder/read/input.h"
#include "decoder/read/kineto/profile.h"
#include "decoder/read/ring/ring.h"
#include "decoder/read/snapshot/snapshot.h"
#include "decoder/read/window.h"

static const struct kl_reader *const readers[] = {&kl_ring_reader, &kl_snapshot_reader,
                                                  &kl_profile_reader, NULL};

/* A ring file whose header is damaged is known only by its chunks, so the ring reader gets any file
 * that no reader recognizes. */
static const struct kl_reader *reader_for(int fd)
{
    for (size_t index = 0; readers[index]; index++) {
        if (readers[index]->recognizes(fd))
            return readers[index];
    }
    return &kl_ring_reader;
}

struct kl_trace *kl_trace_open(const char *path, struct kl_arena *arena, const char **error)
{
    int fd = kl_input_open(path, arena, error);
    if (fd < 0)
        return NULL;
    if (kl_is_foreign(fd) && (*error = kl_name_foreign_file(path))) {
        close(fd);
        return NULL;
    }
    struct kl_trace *trace = kl_new(1, sizeof *trace);
    trace->exit_status = -1;
    trace->rank = -1;
    trace->reader = reader_for(fd);
    trace->source = trace->reader->source;
    *error = trace->reader->open(trace, fd, path, arena);
    if (!*error)
        return trace;
    kl_trace_close(trace);
    const char *named = kl_name_foreign_file(path);
    *error = named ? named : *error;
    return NULL;
}

void kl_trace_keep_latest(struct kl_trace *trace)
{
    if (trace->reader->keep_latest)
        trace->reader->keep_latest(trace);
}

bool kl_trace_next(struct kl_trace *trace, struct kl_event *event)
{
    return trace->windowing ? kl_window_next(trace, event) : trace->reader->next(trace, event);
}

void kl_trace_rewind(struct kl_trace *trace)
{
    trace->reader->rewind(trace);
    if (trace->windowing)
        kl_window_rewind(trace);
}

void kl_describe_damage(const struct kl_trace *trace, struct kl_arena *arena,
                        kl_sentences *sentences)
{
    if (trace->reader->describe_damage)
        trace->reader->describe_damage(trace, arena, sentences);
}

void kl_trace_close(struct kl_trace *trace)
{
    trace->reader->close(trace->reader_state);
    kl_names_free(&trace->names);
    free(trace->windowing);
    free(trace);
}
