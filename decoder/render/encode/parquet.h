/* Writes a flat Parquet table: every column optional, plainly encoded, and packed with zstd. */
#ifndef KL_RENDER_ENCODE_PARQUET_H
#define KL_RENDER_ENCODE_PARQUET_H

#include <stdint.h>
#include <stdio.h>

enum kl_column_type {
    KL_INTEGER,
    KL_REAL,
    KL_TEXT,
    KL_TIMESTAMP, /* microseconds, in UTC */
};

struct kl_table_column {
    const char *name; /* NULL ends a list of them */
    enum kl_column_type type;
};

struct kl_parquet *kl_parquet_open(FILE *out, const struct kl_table_column *columns);

/* Each fills the next cell, row after row. NAN and NULL are null. A number suits any numeric
 * column.
 */
void kl_cell_number(struct kl_parquet *table, double number);
void kl_cell_integer(struct kl_parquet *table, int64_t integer);
void kl_cell_text(struct kl_parquet *table, const char *text);

/* Writes the rest, and frees it. */
void kl_parquet_close(struct kl_parquet *table);

#endif
