/* The numbers are those of parquet.thrift, whose structures are in Thrift's compact encoding. */
#include "decoder/render/encode/parquet.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "decoder/render/encode/protobuf.h"
#include "decoder/render/safe_text.h"

#define MAGIC "PAR1"

// clang-format off
enum wire { I32 = 5, I64, BINARY = 8, LIST, STRUCT = 12 };
enum { INT64 = 2, DOUBLE = 5, BYTE_ARRAY };
enum { PLAIN, RUN_LENGTH = 3 };
enum { UTF8, TIMESTAMP_MICROS = 10 };
enum { OPTIONAL = 1, ZSTD = 6, DATA_PAGE = 0 };
// clang-format on

enum {
    GROUP_BYTES = 16 << 20,
    ZSTD_LEVEL = 3,
};

struct column {
    kl_message presence; /* a bit a row */
    kl_message values;
};

struct kl_parquet {
    FILE *out;
    const struct kl_table_column *columns;
    size_t column_count;
    struct column *column;
    size_t next;
    size_t group_rows;
    size_t group_bytes;
    uint64_t rows;
    uint64_t offset;
    size_t group_count;
    kl_message groups; /* their descriptions, for the footer */
};

/* A field is named by how far its number is past the one before. */
static void put_head(kl_message *message, unsigned step, enum wire wire)
{
    *KL_PUSH(message) = (uint8_t)(step << 4 | wire);
}

static void put_number(kl_message *message, unsigned step, enum wire wire, uint64_t number)
{
    put_head(message, step, wire);
    kl_put_varint(message, 2 * number);
}

static void put_string(kl_message *message, const char *text)
{
    kl_put_varint(message, strlen(text));
    kl_put_bytes(message, text, strlen(text));
}

static void put_list(kl_message *message, unsigned step, size_t count, enum wire of)
{
    put_head(message, step, LIST);
    *KL_PUSH(message) = (uint8_t)((count < 15 ? count : 15) << 4 | of);
    if (count >= 15)
        kl_put_varint(message, count);
}

static void put_end(kl_message *message)
{
    *KL_PUSH(message) = 0;
}

static void write_out(struct kl_parquet *table, const void *bytes, size_t count)
{
    fwrite(bytes, 1, count, table->out);
    table->offset += count;
}

static unsigned physical_type(enum kl_column_type type)
{
    return type == KL_TEXT ? BYTE_ARRAY : (type == KL_REAL ? DOUBLE : INT64);
}

static void describe_chunk(struct kl_parquet *table, size_t index, uint64_t start, size_t raw_bytes)
{
    kl_message *groups = &table->groups;
    put_number(groups, 2, I64, start);
    put_head(groups, 1, STRUCT);
    put_number(groups, 1, I32, physical_type(table->columns[index].type));
    put_list(groups, 1, 2, I32);
    kl_put_varint(groups, 2 * PLAIN);
    kl_put_varint(groups, 2 * RUN_LENGTH);
    put_list(groups, 1, 1, BINARY);
    put_string(groups, table->columns[index].name);
    put_number(groups, 1, I32, ZSTD);
    put_number(groups, 1, I64, table->group_rows);
    put_number(groups, 1, I64, raw_bytes);
    put_number(groups, 1, I64, table->offset - start);
    put_number(groups, 2, I64, start);
    put_end(groups);
    put_end(groups);
}

/* One page: the length of its presence bits, those as one packed run, and the values. */
static void write_chunk(struct kl_parquet *table, size_t index)
{
    struct column *column = &table->column[index];
    kl_message page = {0};
    kl_message head = {0};
    uint64_t start = table->offset;
    kl_put_bytes(&page, &(uint32_t){0}, sizeof(uint32_t));
    kl_put_varint(&page, column->presence.count << 1 | 1);
    kl_put_bytes(&page, column->presence.item, column->presence.count);
    memcpy(page.item, &(uint32_t){(uint32_t)(page.count - sizeof(uint32_t))}, sizeof(uint32_t));
    kl_put_bytes(&page, column->values.item, column->values.count);
    size_t room = ZSTD_compressBound(page.count);
    uint8_t *packed = kl_new(room, 1);
    size_t packed_bytes = ZSTD_compress(packed, room, page.item, page.count, ZSTD_LEVEL);
    if (ZSTD_isError(packed_bytes))
        kl_out_of_memory(); /* nothing else can make it fail */
    put_number(&head, 1, I32, DATA_PAGE);
    put_number(&head, 1, I32, page.count);
    put_number(&head, 1, I32, packed_bytes);
    put_head(&head, 2, STRUCT);
    put_number(&head, 1, I32, table->group_rows);
    put_number(&head, 1, I32, PLAIN);
    put_number(&head, 1, I32, RUN_LENGTH);
    put_number(&head, 1, I32, RUN_LENGTH);
    put_end(&head);
    put_end(&head);
    write_out(table, head.item, head.count);
    write_out(table, packed, packed_bytes);
    describe_chunk(table, index, start, head.count + page.count);
    column->presence.count = column->values.count = 0;
    free(packed);
    free(page.item);
    free(head.item);
}

static void write_group(struct kl_parquet *table)
{
    put_list(&table->groups, 1, table->column_count, STRUCT);
    for (size_t index = 0; index < table->column_count; index++)
        write_chunk(table, index);
    put_number(&table->groups, 1, I64, table->group_bytes);
    put_number(&table->groups, 1, I64, table->group_rows);
    put_end(&table->groups);
    table->rows += table->group_rows;
    table->group_count++;
    table->group_rows = table->group_bytes = 0;
}

struct kl_parquet *kl_parquet_open(FILE *out, const struct kl_table_column *columns)
{
    struct kl_parquet *table = kl_new(1, sizeof *table);
    *table = (struct kl_parquet){out, .columns = columns};
    while (columns[table->column_count].name)
        table->column_count++;
    table->column = kl_new(table->column_count, sizeof *table->column);
    write_out(table, MAGIC, strlen(MAGIC));
    return table;
}

/* NULL for a null. */
static void put_cell(struct kl_parquet *table, const void *bytes, uint32_t count)
{
    struct column *column = &table->column[table->next];
    if (table->group_rows % 8 == 0)
        *KL_PUSH(&column->presence) = 0;
    column->presence.item[column->presence.count - 1] |=
        (uint8_t)((bytes != NULL) << table->group_rows % 8);
    if (bytes && table->columns[table->next].type == KL_TEXT)
        kl_put_bytes(&column->values, &count, sizeof count);
    if (bytes)
        kl_put_bytes(&column->values, bytes, count);
    table->group_bytes += count + sizeof count;
    table->next = (table->next + 1) % table->column_count;
    table->group_rows += !table->next;
    if (!table->next && table->group_bytes >= GROUP_BYTES)
        write_group(table);
}

void kl_cell_integer(struct kl_parquet *table, int64_t integer)
{
    assert(physical_type(table->columns[table->next].type) == INT64);
    put_cell(table, &integer, sizeof integer);
}

void kl_cell_number(struct kl_parquet *table, double number)
{
    if (!(fabs(number) < 0x1p63))
        put_cell(table, NULL, 0);
    else if (table->columns[table->next].type == KL_REAL)
        put_cell(table, &number, sizeof number);
    else
        kl_cell_integer(table, llround(number));
}

void kl_cell_text(struct kl_parquet *table, const char *text)
{
    struct kl_arena arena = {0};
    assert(table->columns[table->next].type == KL_TEXT);
    text = text ? kl_valid_text(&arena, text) : NULL;
    put_cell(table, text, text ? (uint32_t)strlen(text) : 0);
    kl_arena_free(&arena);
}

static void put_schema(const struct kl_parquet *table, kl_message *footer)
{
    put_list(footer, 1, table->column_count + 1, STRUCT);
    put_head(footer, 4, BINARY);
    put_string(footer, "schema");
    put_number(footer, 1, I32, table->column_count);
    put_end(footer);
    for (const struct kl_table_column *column = table->columns; column->name; column++) {
        put_number(footer, 1, I32, physical_type(column->type));
        put_number(footer, 2, I32, OPTIONAL);
        put_head(footer, 1, BINARY);
        put_string(footer, column->name);
        if (column->type >= KL_TEXT)
            put_number(footer, 2, I32, column->type == KL_TEXT ? UTF8 : TIMESTAMP_MICROS);
        put_end(footer);
    }
}

void kl_parquet_close(struct kl_parquet *table)
{
    kl_message footer = {0};
    assert(!table->next);
    if (table->group_rows)
        write_group(table);
    put_number(&footer, 1, I32, 1);
    put_schema(table, &footer);
    put_number(&footer, 1, I64, table->rows);
    put_list(&footer, 1, table->group_count, STRUCT);
    kl_put_bytes(&footer, table->groups.item, table->groups.count);
    put_head(&footer, 2, BINARY);
    put_string(&footer, "kernalin version " KL_VERSION);
    put_end(&footer);
    write_out(table, footer.item, footer.count);
    write_out(table, &(uint32_t){(uint32_t)footer.count}, sizeof(uint32_t));
    write_out(table, MAGIC, strlen(MAGIC));
    for (size_t index = 0; index < table->column_count; index++) {
        free(table->column[index].presence.item);
        free(table->column[index].values.item);
    }
    free(footer.item);
    free(table->groups.item);
    free(table->column);
    free(table);
}
