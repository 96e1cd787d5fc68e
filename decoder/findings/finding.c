#include "decoder/findings/finding.h"

#include <assert.h>

void kl_add_number(struct kl_metrics *metrics, const char *name, double number)
{
    assert(metrics->count < KL_MAX_METRICS);
    metrics->item[metrics->count++] = (struct kl_metric){name, number, NULL};
}

void kl_add_text(struct kl_metrics *metrics, const char *name, const char *text)
{
    assert(metrics->count < KL_MAX_METRICS);
    metrics->item[metrics->count++] = (struct kl_metric){name, __builtin_nan(""), text};
}

void kl_add_row(struct kl_exhibit *exhibit, const char *label, const char *value,
                const char *remark)
{
    assert(exhibit->row_count < KL_MAX_ROWS);
    exhibit->row[exhibit->row_count].label = label;
    exhibit->row[exhibit->row_count].value = value;
    exhibit->row[exhibit->row_count++].remark = remark;
}
