#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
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

static const char *describe_slow(struct kl_writer *writer, const struct kl_time_account *account,
                                 const struct kl_slow_step *slow)
{
    const char *place = "";
    const char *launches = "";
    if (slow->site.key)
        place = kl_format(writer->arena, " at %s", kl_site_text(writer->arena, &slow->site));
    if (fabs(slow->launches - slow->usual_launches) > slow->usual_launches / 10)
        launches = kl_format(writer->arena, "; %s launches, not %s", kl_number(slow->launches).text,
                             kl_number(round(slow->usual_launches)).text);
    return kl_format(writer->arena, "step %s took %s, not %s: %s more of %s%s%s",
                     kl_number((double)slow->number).text, kl_time(slow->ns).text,
                     kl_time(account->median_step_ns).text, kl_time(slow->extra_ns).text,
                     kl_format(writer->arena, "\"%s\"", kl_part_labels[slow->part]), place,
                     launches);
}

void kl_put_slowest_step(struct kl_writer *writer, const struct kl_time_account *account)
{
    if (account && account->slow_count)
        kl_put(writer, "Slowest",
               kl_format(writer->arena, "%s.", describe_slow(writer, account, account->slow)));
}

static const char *label_of(struct kl_writer *writer, const struct kl_consumer *consumer,
                            enum list list)
{
    const char *name = consumer->name ? consumer->name : "an unnamed kernel";
    const char *where = kl_site_text(writer->arena, &consumer->site);
    if (list == RANGES || (list == KERNELS && !consumer->site.key))
        return name;
    if (list == KERNELS)
        return kl_format(writer->arena, "%s at %s", kl_clip(writer->arena, name, NAME_COLUMNS),
                         kl_where(writer->arena, &consumer->site.place));
    if (consumer->backward_ns <= 0)
        return where;
    return kl_format(writer->arena, "%s, %s of it in backward", where,
                     kl_percent(consumer->backward_ns / consumer->ns).text);
}

static void put_list(struct kl_writer *writer, const struct kl_time_account *account,
                     enum list list, size_t most)
{
    static const char *const nouns[] = {"Kernels", "Lines", "Ranges"};
    const struct kl_top *tops[] = {&account->kernels, &account->lines, &account->ranges};
    const struct kl_top *top = tops[list];
    bool is_paced = !account->lists_are_warm_up && account->pace.stepped;
    double scale = is_paced ? account->pace.ns / account->total_ns : 1;
    if (!top->count)
        return;
    kl_put_gap(writer);
    kl_page_line(&writer->page,
                 kl_format(writer->arena, "%s by GPU time (share, and time and runs %s%s)",
                           nouns[list], is_paced ? "a step" : "in all",
                           account->lists_are_warm_up ? ", with warm-up" : ""));
    for (const struct kl_consumer *item = top->item;
         item < top->item + top->count && item < top->item + most; item++)
        kl_page_item(&writer->page,
                     kl_format(writer->arena, "%4s %9s %7s  %s",
                               kl_percent(item->ns / account->work_ns).text,
                               kl_time(item->ns * scale).text, kl_number(item->count * scale).text,
                               label_of(writer, item, list)));
}

void kl_put_top_kernels(struct kl_writer *writer, const struct kl_time_account *account,
                        size_t most)
{
    put_list(writer, account, KERNELS, most);
}

void kl_put_time_account(struct kl_writer *writer, const struct kl_time_account *account)
{
    if (account->total_ns > 0)
        kl_put_exhibit(writer, &account->exhibit, 0);
    for (unsigned list = KERNELS; list <= RANGES; list++)
        put_list(writer, account, list, SHOWN);
    if (!account->slow_count)
        return;
    kl_put_gap(writer);
    kl_page_line(&writer->page, "Slowest steps");
    for (size_t index = 0; index < account->slow_count && index < SHOWN_STEPS; index++)
        kl_page_item(&writer->page, describe_slow(writer, account, &account->slow[index]));
}
