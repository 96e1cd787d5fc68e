#include "decoder/render/encode/pickle.h"

#include <endian.h>

#include "decoder/read/pickle_opcodes.h"
#include "decoder/render/safe_text.h"
#include "libkernalin/format/hash.h"

enum {
    ITEMS_A_BATCH = 997 /* a prime, so that nested lists of equal length all get their turn */
};

struct remembered {
    uint64_t key;
    uint32_t id;
};

static void put(struct kl_pickle_writer *pickler, enum kl_opcode opcode, uint64_t argument,
                size_t bytes)
{
    fputc_unlocked((int)opcode, pickler->out);
    fwrite_unlocked(&argument, 1, bytes, pickler->out);
}

struct kl_pickle_writer kl_pickle_writer_open(FILE *out)
{
    struct kl_pickle_writer pickler = {out, KL_TABLE_OF(struct remembered), 0};
    put(&pickler, PROTO, 4, 1);
    return pickler;
}

void kl_pickle_writer_close(struct kl_pickle_writer *pickler)
{
    put(pickler, STOP, 0, 0);
    kl_table_free(&pickler->memo);
}

void kl_pickle_begin_dict(struct kl_pickle_writer *pickler)
{
    put(pickler, EMPTY_DICT, MARK, 1);
}

void kl_pickle_end_dict(struct kl_pickle_writer *pickler)
{
    put(pickler, SETITEMS, 0, 0);
}

void kl_pickle_begin_list(struct kl_pickle_writer *pickler)
{
    put(pickler, EMPTY_LIST, MARK, 1);
}

void kl_pickle_end_list(struct kl_pickle_writer *pickler)
{
    put(pickler, APPENDS, 0, 0);
}

void kl_pickle_count_item(struct kl_pickle_writer *pickler)
{
    if (++pickler->items % ITEMS_A_BATCH == 0)
        put(pickler, APPENDS, MARK, 1);
}

bool kl_pickle_recall(struct kl_pickle_writer *pickler, uint64_t key)
{
    const struct remembered *known = kl_table_find(&pickler->memo, key);
    if (known && known->id <= UINT8_MAX)
        put(pickler, BINGET, known->id, 1);
    else if (known)
        put(pickler, LONG_BINGET, known->id, 4);
    return known != NULL;
}

void kl_pickle_remember(struct kl_pickle_writer *pickler, uint64_t key)
{
    struct remembered *entry = kl_table_get(&pickler->memo, key);
    entry->id = (uint32_t)pickler->memo.count - 1;
    put(pickler, MEMOIZE, 0, 0);
}

void kl_pickle_text(struct kl_pickle_writer *pickler, const char *text)
{
    uint64_t key = kl_hash_bytes(0, text, strlen(text));
    if (kl_pickle_recall(pickler, key))
        return;
    struct kl_arena arena = {0};
    text = kl_valid_text(&arena, text);
    put(pickler, BINUNICODE, strlen(text), 4);
    fputs_unlocked(text, pickler->out);
    kl_pickle_remember(pickler, key);
    kl_arena_free(&arena);
}

void kl_pickle_number(struct kl_pickle_writer *pickler, int64_t number)
{
    if (number >= 0 && number <= UINT8_MAX) {
        put(pickler, BININT1, (uint64_t)number, 1);
    } else if (number <= INT32_MAX) {
        put(pickler, BININT, (uint64_t)number, 4);
    } else {
        size_t bytes = (size_t)(64 - __builtin_clzll((uint64_t)number)) / 8 + 1;
        put(pickler, LONG1, bytes, 1);
        fwrite_unlocked(&number, 1, bytes, pickler->out);
    }
}

void kl_pickle_real(struct kl_pickle_writer *pickler, double number)
{
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    put(pickler, BINFLOAT, htobe64(bits), sizeof bits);
}

void kl_pickle_flag(struct kl_pickle_writer *pickler, bool flag)
{
    put(pickler, flag ? NEWTRUE : NEWFALSE, 0, 0);
}

void kl_pickle_pair(struct kl_pickle_writer *pickler, int64_t first, int64_t second)
{
    kl_pickle_number(pickler, first);
    kl_pickle_number(pickler, second);
    put(pickler, TUPLE2, 0, 0);
}
