#include "decoder/read/trace.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoder/read/input.h"
#include "decoder/read/kineto/profile.h"
#include "decoder/read/pickle_opcodes.h"
#include "decoder/read/ring/header.h"
#include "decoder/read/ring/ring.h"
#include "decoder/read/snapshot/snapshot.h"
#include "decoder/read/window.h"

/* A pickle begins with its protocol. */
static bool is_pickle(int fd)
{
    uint8_t start[2];
    kl_read_at(fd, 0, start, sizeof start);
    return start[0] == PROTO && start[1] >= 2 && start[1] < 16;
}

static bool is_json(int fd)
{
    char start[4096] = "";
    kl_read_at(fd, 0, start, sizeof start - 1);
    const char *text = start + strspn(start, "\xef\xbb\xbf \t\r\n");
    return *text == '{' || *text == '[';
}

struct kl_trace *kl_trace_open(const char *path, struct kl_arena *arena, const char **error)
{
    int fd = kl_input_open(path, arena, error);
    if (fd < 0)
        return NULL;
    struct kl_trace *trace = kl_new(1, sizeof *trace);
    trace->exit_status = -1;
    struct kl_header header;
    bool is_ring = kl_read_header(fd, &header, NULL);
    if (!is_ring && is_pickle(fd)) {
        close(fd);
        *error = kl_snapshot_open(trace, path, arena);
    } else if (!is_ring && is_json(fd)) {
        close(fd);
        *error = kl_profile_open(trace, path, arena);
    } else {
        *error = kl_ring_open(trace, fd, arena);
    }
    if (!*error)
        return trace;
    kl_trace_close(trace);
    return NULL;
}

bool kl_trace_next(struct kl_trace *trace, struct kl_event *event)
{
    return trace->windowing ? kl_window_next(trace, event) : kl_trace_next_of_all(trace, event);
}

bool kl_trace_next_of_all(struct kl_trace *trace, struct kl_event *event)
{
    if (trace->reader)
        return kl_ring_next(trace, event);
    return trace->snapshot ? kl_snapshot_next(trace, event) : kl_profile_next(trace, event);
}

void kl_trace_close(struct kl_trace *trace)
{
    if (trace->snapshot)
        kl_snapshot_close(trace->snapshot);
    else if (trace->profile)
        kl_profile_close(trace->profile);
    else
        kl_ring_close(trace->reader);
    kl_names_free(&trace->names);
    free(trace->windowing);
    free(trace);
}
