#include "decoder/read/snapshot/pickle.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "decoder/read/pickle_opcodes.h"

/* docs/snapshots.md states these. */
#define MAX_BYTES ((uint64_t)8 << 30)
enum {
    MAX_NESTING = 64,
    MAX_STRING_BYTES = 1 << 20,
    MAX_WAITING = 1 << 26,  /* values that are in no container yet */
    MAX_MEMO = 1 << 29,     /* objects */
    MAX_IDLE_OPS = 1 << 22, /* in a row, that complete no object of a snapshot */
};

enum {
    BUFFER_BYTES = 2 * MAX_STRING_BYTES,
    MAX_PROTOCOL = 5,
    MAX_MEMO_JUMP = 1 << 16,
};

/* The opcodes that import, call or build an object. */
static const char code_opcodes[] = "cRbioPQ\x81\x82\x83\x84\x92\x93";

struct origin {
    uint32_t memo; /* where the value is remembered, plus one */
    uint32_t depth;
};

struct machine {
    gzFile file;
    uint8_t *buffer;
    const uint8_t *at;
    const uint8_t *end;
    uint64_t bytes_read;
    struct kl_objects *objects;
    const char *error;

    kl_values stack;
    struct origin *origin; /* beside the stack */
    size_t mark[MAX_NESTING];
    size_t mark_count;
    kl_values memo;
};

#define TOO_LARGE(what) "is past the limit of " what "; take a snapshot with a lower max_entries"
#define DAMAGED "is a damaged pickle; copy or dump it again"

static void fail(struct machine *machine, const char *error)
{
    if (!machine->error)
        machine->error = error;
}

static __attribute__((noinline)) bool refill(struct machine *machine, size_t wanted)
{
    size_t held = (size_t)(machine->end - machine->at);
    memmove(machine->buffer, machine->at, held);
    int count = gzread(machine->file, machine->buffer + held, (unsigned)(BUFFER_BYTES - held));
    count = count > 0 ? count : 0;
    machine->at = machine->buffer;
    machine->end = machine->buffer + held + count;
    machine->bytes_read += (uint64_t)count;
    if (machine->bytes_read > MAX_BYTES)
        fail(machine, TOO_LARGE("8 GiB unpacked"));
    if (held + (size_t)count >= wanted)
        return true;
    fail(machine, "is a pickle that is cut off; copy or dump it again");
    return false;
}

/* NULL if the file ends first. */
static inline const uint8_t *take(struct machine *machine, size_t count)
{
    if ((size_t)(machine->end - machine->at) < count && !refill(machine, count))
        return NULL;
    machine->at += count;
    return machine->at - count;
}

static inline uint64_t take_number(struct machine *machine, size_t bytes)
{
    const uint8_t *start = take(machine, bytes);
    uint64_t number = 0;
    if (start)
        memcpy(&number, start, bytes);
    return number;
}

static __attribute__((noinline)) void enlarge_stack(struct machine *machine)
{
    size_t capacity = machine->stack.capacity;
    if (capacity >= MAX_WAITING)
        fail(machine, TOO_LARGE("67 million items in one batch"));
    size_t wanted = machine->error ? capacity + 1 : 2 * capacity + 1;
    machine->origin = kl_grow(machine->origin, &capacity, wanted, sizeof *machine->origin);
    machine->stack.item =
        kl_grow(machine->stack.item, &machine->stack.capacity, wanted, sizeof(kl_value));
}

static inline void push(struct machine *machine, kl_value value)
{
    if (machine->stack.count == machine->stack.capacity)
        enlarge_stack(machine);
    machine->origin[machine->stack.count] = (struct origin){0};
    machine->stack.item[machine->stack.count++] = value;
}

static void push_number(struct machine *machine, uint64_t number)
{
    push(machine, number >> KL_PAYLOAD_BITS ? KL_TAG_OTHER : kl_tagged(KL_TAG_NUMBER, number));
}

static void push_long(struct machine *machine)
{
    size_t bytes = take_number(machine, 1);
    const uint8_t *digits = take(machine, bytes);
    uint64_t number = 0;
    if (digits && bytes && (bytes > sizeof number || digits[bytes - 1] & 0x80))
        number = UINT64_MAX;
    else if (digits)
        memcpy(&number, digits, bytes);
    push_number(machine, number);
}

static void push_float(struct machine *machine)
{
    uint64_t bits = be64toh(take_number(machine, sizeof bits));
    double number = 0;
    memcpy(&number, &bits, sizeof number);
    push(machine, number >= 0 && number <= 1 ? kl_tagged(KL_TAG_SHARE, (uint64_t)(number * 1e6))
                                             : KL_TAG_OTHER);
}

static void push_string(struct machine *machine, uint64_t length)
{
    if (length > MAX_STRING_BYTES) {
        fail(machine, "holds a string past the limit of 1 MiB, so it is not a memory snapshot");
        return;
    }
    const uint8_t *text = take(machine, length);
    if (text)
        push(machine, kl_objects_string(machine->objects, (const char *)text, length));
}

/* A dict that refers to itself gets no value there: a dict is in the memo only once it is
 * complete. */
static inline void replace(struct machine *machine, size_t place, kl_value value)
{
    machine->stack.item[place] = value;
    if (machine->origin[place].memo)
        machine->memo.item[machine->origin[place].memo - 1] =
            kl_tag_of(value) == KL_TAG_OPEN_DICT ? KL_TAG_OTHER : value;
}

static inline size_t floor_of(const struct machine *machine)
{
    return machine->mark_count ? machine->mark[machine->mark_count - 1] : 0;
}

static void memoize(struct machine *machine, uint64_t id)
{
    kl_values *memo = &machine->memo;
    if (id >= MAX_MEMO)
        fail(machine, TOO_LARGE("536 million objects"));
    if (machine->stack.count <= floor_of(machine) || id > memo->count + MAX_MEMO_JUMP)
        fail(machine, DAMAGED);
    if (machine->error)
        return;
    memo->item = kl_grow(memo->item, &memo->capacity, id + 1, sizeof *memo->item);
    memo->count = id < memo->count ? memo->count : id + 1;
    machine->origin[machine->stack.count - 1].memo = (uint32_t)id + 1;
    replace(machine, machine->stack.count - 1, machine->stack.item[machine->stack.count - 1]);
}

static inline void recall(struct machine *machine, uint64_t id)
{
    if (id < machine->memo.count)
        push(machine, machine->memo.item[id]);
    else
        fail(machine, DAMAGED);
}

static void too_deep(struct machine *machine)
{
    fail(machine, "is nested past the limit of 64 levels, so it is not a memory snapshot");
}

static void open_mark(struct machine *machine)
{
    if (machine->mark_count == MAX_NESTING)
        too_deep(machine);
    else
        machine->mark[machine->mark_count++] = machine->stack.count;
}

/* How many values there are since the latest mark, which it removes. */
static size_t close_mark(struct machine *machine)
{
    if (machine->mark_count)
        return machine->stack.count - machine->mark[--machine->mark_count];
    fail(machine, DAMAGED);
    return 0;
}

static inline void close_if_dict(struct machine *machine, size_t place)
{
    if (kl_tag_of(machine->stack.item[place]) == KL_TAG_OPEN_DICT)
        replace(machine, place,
                kl_objects_close_dict(machine->objects, machine->stack.item[place]));
}

/* Takes `count` values off the stack, leaving them just above it, and gives the depth that their
 * container has. 0 on failure. `below` more must lie under them. */
static uint32_t pop(struct machine *machine, size_t count, size_t below)
{
    if (machine->stack.count - floor_of(machine) < count + below)
        fail(machine, DAMAGED);
    if (machine->error)
        return 0;
    uint32_t depth = 0;
    machine->stack.count -= count;
    for (size_t place = machine->stack.count; count--; place++) {
        close_if_dict(machine, place);
        depth = machine->origin[place].depth > depth ? machine->origin[place].depth : depth;
    }
    if (depth >= MAX_NESTING)
        too_deep(machine);
    return machine->error ? 0 : depth + 1;
}

static void deepen(struct machine *machine, uint32_t depth)
{
    struct origin *top = &machine->origin[machine->stack.count - 1];
    top->depth = depth > top->depth ? depth : top->depth;
}

static void append(struct machine *machine, size_t count)
{
    uint32_t depth = pop(machine, count, 1);
    if (!depth)
        return;
    const kl_value *items = &machine->stack.item[machine->stack.count];
    replace(machine, machine->stack.count - 1,
            kl_objects_append(machine->objects, items[-1], items, count));
    deepen(machine, depth);
}

/* pickle sets up to a thousand items per batch, so the first batch completes any dict that
 * matters. */
static void set_items(struct machine *machine, size_t count, bool is_batch)
{
    if (count % 2)
        fail(machine, DAMAGED);
    uint32_t depth = pop(machine, count, 1);
    if (!depth)
        return;
    const kl_value *items = &machine->stack.item[machine->stack.count];
    for (size_t index = 0; index < count; index += 2)
        kl_objects_set(machine->objects, items[-1], items[index], items[index + 1]);
    if (is_batch)
        close_if_dict(machine, machine->stack.count - 1);
    deepen(machine, depth);
}

static void make_tuple(struct machine *machine, size_t count)
{
    uint32_t depth = pop(machine, count, 0);
    if (!depth)
        return;
    push(machine,
         kl_objects_tuple(machine->objects, machine->stack.item + machine->stack.count, count));
    deepen(machine, depth);
}

static void reject_opcode(struct machine *machine, int opcode)
{
    if (opcode && strchr(code_opcodes, opcode))
        fail(machine, "is a pickle of Python objects, and reading it would run code; a memory "
                      "snapshot holds only plain data, as _dump_snapshot() writes it");
    fail(machine, DAMAGED);
}

/* False at the end. */
static inline bool step(struct machine *machine, int opcode)
{
    // clang-format off
    switch (opcode) {
    case BINGET:           recall(machine, take_number(machine, 1)); break;
    case LONG_BINGET:      recall(machine, take_number(machine, 4)); break;
    case MEMOIZE:          memoize(machine, machine->memo.count); break;
    case BINPUT:           memoize(machine, take_number(machine, 1)); break;
    case LONG_BINPUT:      memoize(machine, take_number(machine, 4)); break;
    case BININT1:          push_number(machine, take_number(machine, 1)); break;
    case BININT2:          push_number(machine, take_number(machine, 2)); break;
    case BININT:           push_number(machine, (uint64_t)(int32_t)take_number(machine, 4)); break;
    case LONG1:            push_long(machine); break;
    case NEWTRUE:
    case NEWFALSE:         push_number(machine, opcode == NEWTRUE); break;
    case BINFLOAT:         push_float(machine); break;
    case NONE:
    case EMPTY_SET:        push(machine, KL_TAG_OTHER); break;
    case SHORT_BINUNICODE:
    case SHORT_BINSTRING:
    case SHORT_BINBYTES:   push_string(machine, take_number(machine, 1)); break;
    case BINUNICODE:
    case BINSTRING:
    case BINBYTES:         push_string(machine, take_number(machine, 4)); break;
    case BINUNICODE8:      push_string(machine, take_number(machine, 8)); break;
    case EMPTY_LIST:
    case EMPTY_TUPLE:      push(machine, kl_tagged(KL_TAG_LIST, 0)); break;
    case EMPTY_DICT:       push(machine, kl_objects_open_dict(machine->objects)); break;
    case MARK:             open_mark(machine); break;
    case APPEND:           append(machine, 1); break;
    case APPENDS:
    case ADDITEMS:         append(machine, close_mark(machine)); break;
    case SETITEM:          set_items(machine, 2, false); break;
    case SETITEMS:         set_items(machine, close_mark(machine), true); break;
    case TUPLE:            make_tuple(machine, close_mark(machine)); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:           make_tuple(machine, (size_t)(opcode - TUPLE1) + 1); break;
    case FRAME:            take(machine, 8); break;
    case STOP:             return false;
    default:               reject_opcode(machine, opcode);
    }
    // clang-format on
    return true;
}

static void run(struct machine *machine)
{
    if (take_number(machine, 1) != PROTO || take_number(machine, 1) > MAX_PROTOCOL)
        fail(machine, "is not a pickle of protocol 2 to 5; dump the snapshot with protocol=4");
    for (uint64_t made = 0; !machine->error; made = machine->objects->made) {
        for (unsigned count = 0; count < MAX_IDLE_OPS && !machine->error; count++) {
            if (!step(machine, (int)take_number(machine, 1)))
                return;
        }
        if (machine->objects->made == made)
            fail(machine, "is a pickle, but not a PyTorch memory snapshot: four million operations "
                          "in a row held no snapshot data");
    }
}

const char *kl_pickle_read(const char *path, struct kl_objects *objects, kl_value *root,
                           struct kl_arena *arena)
{
    struct machine machine = {.file = gzopen(path, "rbe"), .objects = objects};
    struct stat status;
    if (!machine.file)
        return "cannot be opened again; was it removed?";
    if (stat(path, &status) == 0 && (uint64_t)status.st_size > MAX_BYTES)
        fail(&machine, TOO_LARGE("8 GiB unpacked"));
    machine.at = machine.end = machine.buffer = kl_new(BUFFER_BYTES, 1);
    enlarge_stack(&machine);
    run(&machine);
    if (pop(&machine, 1, 0))
        *root = machine.stack.item[machine.stack.count];
    gzclose(machine.file);
    free(machine.buffer);
    free(machine.stack.item);
    free(machine.origin);
    free(machine.memo.item);
    if (!machine.error && objects->error)
        return kl_format(arena, "%s; dump the snapshot again", objects->error);
    return machine.error;
}
