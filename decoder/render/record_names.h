/* The names of kinds, operations and fields in `kernalin dump`. They are a promise: docs/json.md.
 */
#ifndef KL_RENDER_RECORD_NAMES_H
#define KL_RENDER_RECORD_NAMES_H

#include "libkernalin/format/record.h"

const char *kl_kind_name(const struct kl_record *record);
const char *kl_op_name(const struct kl_record *record); /* "other" for one of a later version */

enum kl_field_form {
    KL_FORM_COUNT,
    KL_FORM_ADDRESS,
    KL_FORM_NONZERO, /* a count for which 0 means unknown */
    KL_FORM_SHARE,
    KL_FORM_STRING,
    KL_FORM_MODULE,
    KL_FORM_DOUBLE,
    KL_FORM_KERNEL,
    KL_FORM_DIMENSIONS,
    KL_FORM_POOL,
    KL_FORM_DIRECTION,
    KL_FORM_STACK,
    KL_FORM_OPERATOR_CALL,
    KL_FORM_SOURCE_LINE,
};

struct kl_field_name {
    const char *name; /* NULL if the field means nothing in this record */
    enum kl_field_form form;
};

struct kl_field_name kl_field_name(const struct kl_record *record, unsigned field);

#endif
