#include <math.h>

#include "decoder/findings/wording.h"
#include "decoder/render/text/time.h"

enum {
    SHOWN = 10,
    SHOWN_STEPS = 5,
    NAME_COLUMNS = 48,
};

enum list {
    KERNELS,
    LINES,
    RANGES,
};

static const char *describe_slow(struct kl_writer *writer, const struct kl_time_summary *summary,
                                 const struct kl_slow_step *slow)
{
    const char *place = "";
    const char *launches = "";
    if (slow->site.key)
        place = kl_format(writer->arena, " at %s", kl_site_text(writer->arena, &slow->site));
    if (fabs(slow->launches - slow->usual_launches) > slow->usual_launches / 10)
        launches =
            kl_format(writer->arena, "; %s launches, against the usual %s",
                      kl_number(slow->launches).text, kl_number(round(slow->usual_launches)).text);
    return kl_format(writer->arena, "step %s took %s, against a median of %s: %s more in %s%s%s",
                     kl_number((double)slow->number).text, kl_time(slow->ns).text,
                     kl_time(summary->median_step_ns).text, kl_time(slow->extra_ns).text,
                     kl_format(writer->arena, "\"%s\"", kl_category_labels[slow->category]), place,
                     launches);
}

void kl_put_slowest_step(struct kl_writer *writer, const struct kl_time_summary *summary)
{
    if (summary && summary->slow_count)
        kl_put(writer, "Slowest",
               kl_format(writer->arena, "%s.", describe_slow(writer, summary, summary->slow)));
}

static const char *label_of(struct kl_writer *writer, const struct kl_top_row *row, enum list list)
{
    const char *name = row->name ? row->name : "an unnamed kernel";
    const char *where = kl_site_text(writer->arena, &row->site);
    if (list == RANGES || (list == KERNELS && !row->site.key))
        return name;
    if (list == KERNELS)
        return kl_format(writer->arena, "%s at %s", kl_clip(writer->arena, name, NAME_COLUMNS),
                         kl_where(writer->arena, &row->site.place));
    if (row->backward_ns <= 0)
        return where;
    return kl_format(writer->arena, "%s, %s of it in backward", where,
                     kl_percent(row->backward_ns / row->ns).text);
}

static void put_list(struct kl_writer *writer, const struct kl_time_summary *summary,
                     enum list list, size_t most)
{
    static const char *const nouns[] = {"Kernels", "Lines", "Ranges"};
    const struct kl_top *tops[] = {&summary->kernels, &summary->lines, &summary->ranges};
    const struct kl_top *top = tops[list];
    bool is_paced = !summary->lists_are_warm_up && summary->pace.stepped;
    double scale = is_paced ? summary->pace.ns / summary->total_ns : 1;
    if (!top->count)
        return;
    kl_put_gap(writer);
    kl_terminal_line(&writer->page,
                     kl_format(writer->arena, "%s by GPU time (share, then time and calls %s%s)",
                               nouns[list], is_paced ? "per step" : "in total",
                               summary->lists_are_warm_up ? ", with warm-up" : ""));
    for (const struct kl_top_row *item = top->item;
         item < top->item + top->count && item < top->item + most; item++)
        kl_terminal_item(&writer->page, kl_format(writer->arena, "%4s %9s %7s  %s",
                                                  kl_percent(item->ns / summary->work_ns).text,
                                                  kl_time(item->ns * scale).text,
                                                  kl_number(item->count * scale).text,
                                                  label_of(writer, item, list)));
}

void kl_put_top_kernels(struct kl_writer *writer, const struct kl_time_summary *summary,
                        size_t most)
{
    put_list(writer, summary, KERNELS, most);
}

void kl_put_time_summary(struct kl_writer *writer, const struct kl_time_summary *summary)
{
    if (summary->total_ns > 0)
        kl_put_evidence_table(writer, &summary->table, 0);
    for (unsigned list = KERNELS; list <= RANGES; list++)
        put_list(writer, summary, list, SHOWN);
    if (!summary->slow_count)
        return;
    kl_put_gap(writer);
    kl_terminal_line(&writer->page, "Slowest steps");
    for (size_t index = 0; index < summary->slow_count && index < SHOWN_STEPS; index++)
        kl_terminal_item(&writer->page, describe_slow(writer, summary, &summary->slow[index]));
}
