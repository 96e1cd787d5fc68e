/* Writes a pickle of protocol 4, with only the opcodes that PyTorch's viewer reads. */
#ifndef KL_RENDER_ENCODE_PICKLE_H
#define KL_RENDER_ENCODE_PICKLE_H

#include <stdbool.h>
#include <stdio.h>

#include "decoder/base/table.h"

struct kl_pickle_writer {
    FILE *out;
    struct kl_table memo;
    uint64_t items;
};

struct kl_pickle_writer kl_pickle_writer_open(FILE *out);
void kl_pickle_writer_close(struct kl_pickle_writer *pickler);

/* A dict's keys and values, or a list's items, go between these. */
void kl_pickle_begin_dict(struct kl_pickle_writer *pickler);
void kl_pickle_end_dict(struct kl_pickle_writer *pickler);
void kl_pickle_begin_list(struct kl_pickle_writer *pickler);
void kl_pickle_end_list(struct kl_pickle_writer *pickler);

/* After each item of a list that may be long. The viewer takes only so many at once. */
void kl_pickle_count_item(struct kl_pickle_writer *pickler);

void kl_pickle_text(struct kl_pickle_writer *pickler, const char *text); /* each is written once */
void kl_pickle_number(struct kl_pickle_writer *pickler, int64_t number);
void kl_pickle_real(struct kl_pickle_writer *pickler, double number);
void kl_pickle_flag(struct kl_pickle_writer *pickler, bool flag);
void kl_pickle_pair(struct kl_pickle_writer *pickler, int64_t first, int64_t second);

/* Refers to the object that was remembered under this key, if there is one. */
bool kl_pickle_recall(struct kl_pickle_writer *pickler, uint64_t key);
void kl_pickle_remember(struct kl_pickle_writer *pickler, uint64_t key); /* the one just written */

#endif
