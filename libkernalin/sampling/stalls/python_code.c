#include "libkernalin/sampling/stalls/python_code.h"

#include "libkernalin/format/hash.h"
#include "libkernalin/format/names.h"
#include "libkernalin/host.h"
#include "libkernalin/sampling/stalls/line_table.h"
#include "libkernalin/sampling/stalls/safe_copy.h"
#include "libkernalin/stacks/python.h"

enum {
    CODE_HEAD_BYTES = 160, /* reaches past the line table in each version */
    MAX_BYTECODE_COPIES = 1024,
    TEXTS_BYTES = 256 << 10,
    MAX_TABLE_BYTES = 1 << 20, /* lines further into a code object are unknown */
    HASHED_TABLE_BYTES = 256,
    MAX_REFERENCES = INT32_MAX,
    RESUMABLE_FLAGS = 0x20 | 0x80 | 0x200, /* generator, coroutine and asynchronous generator */
};

struct code_head {
    _Alignas(uint64_t) char bytes[CODE_HEAD_BYTES];
};

static struct {
    size_t texts_used;
    _Alignas(uint64_t) char string[KL_MAX_STRING_BYTES];
    char decoded[KL_PY_TEXT_BYTES];
    char texts[TEXTS_BYTES];
    uint8_t table[MAX_TABLE_BYTES];
    uint64_t copies[MAX_BYTECODE_COPIES];
} * self;

bool kl_code_open(void)
{
    self = kl_pages(sizeof *self);
    return self != NULL;
}

static bool read_head(struct kl_view *view, const char *code, struct code_head *head)
{
    struct kl_python_build build = kl_python_build();
    return kl_view_read(view, head->bytes, code, sizeof head->bytes) &&
           kl_python_type_of(build.layout, head->bytes) == build.code_type;
}

/* The text lasts until the next call. Its bytes are NULL on failure. */
static struct kl_text read_text(struct kl_view *view, const struct code_head *head, int offset)
{
    struct kl_python_build build = kl_python_build();
    const char *string = kl_pointer_at(head->bytes, offset);
    if (!kl_view_read(view, self->string, string, kl_python_string_head_bytes(build.layout)))
        return (struct kl_text){0};
    /* The view may have had no room, so the second copy may differ from the first. */
    size_t bytes = kl_python_string_bytes(build.layout, self->string);
    if (bytes > sizeof self->string || !kl_view_read(view, self->string, string, bytes) ||
        kl_python_string_bytes(build.layout, self->string) != bytes)
        return (struct kl_text){0};
    bool has_characters = bytes > kl_python_string_head_bytes(build.layout);
    if (has_characters && kl_python_type_of(build.layout, self->string) != build.string_type)
        return (struct kl_text){0};
    return kl_python_text(build.layout, self->string, self->decoded, sizeof self->decoded);
}

static bool hash_text(struct kl_view *view, const struct code_head *head, int offset,
                      uint64_t *hash)
{
    struct kl_text text = read_text(view, head, offset);
    *hash = kl_hash_bytes(*hash, text.bytes, text.length);
    return text.bytes != NULL;
}

static bool read_table_length(struct kl_view *view, const char *table, size_t most, size_t *length)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    if ((intptr_t)table <= 0 ||
        !kl_view_read(view, length, table + kl_python_offset(layout, KL_PY_LENGTH), sizeof *length))
        return false;
    *length = *length < most ? *length : most;
    return true;
}

/* Before 3.12 a code object has no version number, and its strings' addresses are reused too. A
 * freed object has a pointer or 0 where its reference count was. */
static uint64_t identity_by_content(struct kl_view *view, const struct code_head *head)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    const char *table = kl_pointer_at(head->bytes, layout->line_table);
    uint64_t references = layout->header_growth ? 1 : kl_word_at(head->bytes, 0);
    uint64_t hash = (uint32_t)kl_word_at(head->bytes, layout->first_line);
    size_t length = 0;
    if (!references || references > MAX_REFERENCES ||
        !hash_text(view, head, layout->filename, &hash) ||
        !hash_text(view, head, layout->name, &hash) ||
        !read_table_length(view, table, SIZE_MAX, &length))
        return 0;
    size_t hashed = length < HASHED_TABLE_BYTES ? length : HASHED_TABLE_BYTES;
    if (!kl_view_read(view, self->table, table + kl_python_offset(layout, KL_PY_BYTES_DATA),
                      hashed))
        return 0;
    return kl_hash_bytes(hash + length, self->table, hashed) | 1;
}

uint64_t kl_code_identity(struct kl_view *view, const char *code)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    struct code_head head;
    if (!read_head(view, code, &head))
        return 0;
    uint32_t version = 0;
    if (layout->version != KL_PY_ABSENT)
        version = (uint32_t)kl_word_at(head.bytes, layout->version);
    return version ? (uint64_t)version << 1 : identity_by_content(view, &head);
}

static bool keep_text(struct kl_view *view, const struct code_head *head, int offset,
                      struct kl_text *kept)
{
    struct kl_text text = read_text(view, head, offset);
    if (!text.bytes || text.length > sizeof self->texts - self->texts_used)
        return false;
    *kept = (struct kl_text){memcpy(self->texts + self->texts_used, text.bytes, text.length),
                             text.length};
    self->texts_used += text.length;
    return true;
}

/* A frame that has not begun points one two-byte unit before the first. */
static bool is_in_bytecode(const struct code_head *head, uint64_t start, uint64_t instruction,
                           int64_t *offset)
{
    *offset = (int64_t)(instruction - start);
    return *offset >= -2 &&
           *offset / 2 < (int64_t)kl_python_length_of(kl_python_build().layout, head->bytes);
}

/* Returns how many it has put in self->copies. */
static size_t read_bytecode_copies(const char *code)
{
    int offset = kl_python_build().layout->copies;
    const uint64_t *array = NULL;
    size_t count = 0;
    if (offset == KL_PY_ABSENT || !kl_safe_copy((void *)&array, code + offset, sizeof array) ||
        !kl_safe_copy(&count, array, sizeof count))
        return 0;
    count = count < MAX_BYTECODE_COPIES ? count : MAX_BYTECODE_COPIES;
    return kl_safe_copy(self->copies, array + 1, count * sizeof *array) ? count : 0;
}

/* False if the instruction is not one of this code object's. */
static bool find_offset(const struct code_head *head, const char *code, uint64_t instruction,
                        int64_t *offset)
{
    const struct kl_python_layout *layout = kl_python_build().layout;
    if (layout->index_bytes) {
        *offset = (int64_t)(int32_t)instruction * layout->index_bytes;
        return true;
    }
    bool is_found =
        is_in_bytecode(head, (uintptr_t)code + (uint64_t)layout->code_bytes, instruction, offset);
    /* Copies may lie side by side, and then one's end would pass for the place before the next. */
    for (size_t left = is_found ? 0 : read_bytecode_copies(code); left && !is_found; left--)
        is_found =
            is_in_bytecode(head, self->copies[left - 1], instruction, offset) && *offset >= 0;
    return is_found;
}

bool kl_code_describe(struct kl_view *view, const char *code, uint64_t instruction,
                      struct kl_source_line *source)
{
    struct kl_python_build build = kl_python_build();
    const struct kl_python_layout *layout = build.layout;
    struct kl_line_table table = {.minor = layout->minor, .bytes = self->table};
    struct code_head head;
    int64_t offset = 0;
    if (!read_head(view, code, &head) || !find_offset(&head, code, instruction, &offset))
        return false;
    const char *object = kl_pointer_at(head.bytes, layout->line_table);
    if (!keep_text(view, &head, layout->filename, &source->file) ||
        !keep_text(view, &head, layout->name, &source->function) ||
        !read_table_length(view, object, sizeof self->table, &table.length))
        return false;
    const char *bytes = object + kl_python_offset(layout, KL_PY_BYTES_DATA);
    if (!(table.length <= HASHED_TABLE_BYTES ? kl_view_read(view, self->table, bytes, table.length)
                                             : kl_safe_copy(self->table, bytes, table.length)))
        return false;
    table.first_line = (int)kl_word_at(head.bytes, layout->first_line);
    source->line = kl_line_at(&table, offset);
    source->is_resumable = kl_word_at(head.bytes, layout->code_flags) & RESUMABLE_FLAGS;
    /* The trampoline that 3.13 puts under __init__. */
    source->is_hidden = !source->line && kl_pointer_at(head.bytes, layout->filename) ==
                                             kl_pointer_at(head.bytes, layout->name);
    return true;
}

void kl_code_drop_texts(void)
{
    self->texts_used = 0;
}
