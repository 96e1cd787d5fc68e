#include "decoder/render/text/report_parts.h"

#include <math.h>

#include "decoder/findings/wording.h"
#include "decoder/render/record_names.h"
#include "decoder/render/safe_text.h"

#define LEAST_SHOWN_COST 0.001

enum {
    LABEL_COLUMNS = 26,
    SITE_COLUMNS = 44,
    /* A running job is nearly always inside some call. Only a long one is news. */
    LONG_WAIT_SECONDS = 2,
};

void kl_put(struct kl_writer *writer, const char *label, const char *text)
{
    kl_terminal_paragraph(&writer->page, label, KL_TERMINAL_MARGIN, text);
}

void kl_put_gap(struct kl_writer *writer)
{
    if (writer->spaced)
        kl_terminal_line(&writer->page, "");
}

void kl_put_evidence_table(struct kl_writer *writer, const struct kl_evidence_table *table,
                           size_t most)
{
    if (!table)
        return;
    if (table->caption) {
        kl_put_gap(writer);
        kl_terminal_heading(&writer->page, table->caption);
    }
    int label_width = LABEL_COLUMNS;
    for (size_t index = 0; index < table->row_count; index++) {
        size_t length = strlen(table->row[index].label);
        if (table->has_long_labels && (int)length > label_width && length <= SITE_COLUMNS)
            label_width = (int)length;
    }
    for (size_t index = 0; index < table->row_count; index++) {
        const char *remark = table->row[index].remark;
        if (!*table->row[index].value && !remark) {
            kl_terminal_item(&writer->page, table->row[index].label);
            continue;
        }
        kl_terminal_item(&writer->page, kl_format(writer->arena, "%-*s%10s%s%s", label_width,
                                                  table->row[index].label, table->row[index].value,
                                                  remark ? "   " : "", remark ? remark : ""));
    }
    size_t count = table->blamed_line_count < most || table->lists_every_line
                       ? table->blamed_line_count
                       : most;
    if (!count)
        return;
    kl_put_gap(writer);
    kl_terminal_heading(&writer->page, table->blamed_line_caption);
    int width = 0;
    const char *where[KL_MAX_BLAMED_LINES];
    for (size_t index = 0; index < count; index++) {
        where[index] = kl_site_text(writer->arena, &table->blamed_line[index].site);
        if ((int)strlen(where[index]) > width && strlen(where[index]) <= SITE_COLUMNS)
            width = (int)strlen(where[index]);
    }
    for (size_t index = 0; index < count; index++)
        kl_terminal_item(&writer->page, kl_format(writer->arena, "%-*s   %s", width, where[index],
                                                  table->blamed_line[index].summary));
    if (table->remark)
        kl_terminal_item(&writer->page, table->remark);
}

static const char *describe_memory_history(struct kl_writer *writer,
                                           const struct kl_summary *process)
{
    if (!process->run.counts.tensor_allocs)
        return kl_format(writer->arena, "%s with no history: only the final state is known.",
                         process->source.title);
    return kl_format(
        writer->arena, "%s: %s events%s, %s.", process->source.title,
        kl_number((double)process->run.counts.events).text,
        !kl_provides(&process->source, KL_TIMES)
            ? ""
            : kl_format(writer->arena, " over %s", kl_time((double)process->run.last_ns).text),
        process->coverage.wrapped ? "starting mid-run" : "from the first allocation");
}

const char *kl_cost_text(struct kl_writer *writer, double share, bool had_cupti)
{
    if (isnan(share))
        return "";
    return kl_format(writer->arena, "; recording%s cost %s",
                     had_cupti ? ", not counting CUPTI," : "",
                     share < LEAST_SHOWN_COST ? "under 0.1%" : kl_percent(share).text);
}

const char *kl_describe_process(struct kl_writer *writer, const struct kl_summary *process)
{
    static const char *const endings[] = {"end unknown", "exited", "killed", "still running"};
    if (!kl_provides(&process->source, KL_DRIVER_CALLS))
        return describe_memory_history(writer, process);
    const char *gpu = process->device_count ? process->device[0].name : NULL;
    if (!kl_provides(&process->source, KL_ENDING))
        return kl_format(writer->arena, "%s on %s: %s events over %s.", process->source.title,
                         gpu && *gpu ? gpu : "an unnamed GPU",
                         kl_number((double)process->run.counts.events).text,
                         kl_time((double)(process->run.last_ns - process->run.first_ns)).text);
    return kl_format(
        writer->arena, "%s (pid %s, %s) on %s: %s events over %s%s%s.",
        process->coverage.has_header ? process->identity.program : "a process",
        process->coverage.has_header ? kl_format(writer->arena, "%u", process->identity.pid)
                                     : "unknown",
        process->end.exit_status > 0
            ? kl_format(writer->arena, "exit status %d", process->end.exit_status)
            : endings[process->end.ending],
        gpu && *gpu ? gpu : "an unnamed GPU", kl_number((double)process->run.counts.events).text,
        process->coverage.is_limited ? "the chosen "
                                     : (process->coverage.wrapped ? "the last " : ""),
        kl_time((double)(process->run.last_ns - process->run.first_ns)).text,
        kl_cost_text(writer, process->run.cost_share, process->run.counts.activities > 0));
}

size_t kl_put_calls(struct kl_writer *writer, const struct kl_summary *process, const char *prefix,
                    size_t room)
{
    size_t count = 0;
    for (size_t index = 0; index < process->end.unfinished_count; index++) {
        const struct kl_unfinished_call *call = &process->end.unfinished[index];
        if (process->end.ending == KL_STILL_RUNNING &&
            call->waited_ns < LONG_WAIT_SECONDS * KL_SECOND)
            continue;
        if (count++ < room)
            kl_put(writer, "In a call",
                   kl_format(writer->arena, "%s%s %s at %s%s.", prefix, kl_op_name(call->record),
                             kl_kind_name(call->record), kl_site_text(writer->arena, &call->site),
                             call->waited_ns ? kl_format(writer->arena, ", for at least %s",
                                                         kl_time((double)call->waited_ns).text)
                                             : ""));
    }
    return count;
}

void kl_put_next(struct kl_writer *writer, const char *command)
{
    kl_terminal_next(&writer->page,
                     kl_format(writer->arena, "kernalin %s%s", command, writer->options->paths));
}
