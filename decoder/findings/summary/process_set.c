#include "decoder/findings/summary/process_set.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_NAMED_SPANS = 6
};

struct kl_process_set kl_new_process_set(struct kl_arena *arena, const kl_processes *processes)
{
    return (struct kl_process_set){kl_arena_new(arena, processes->count * sizeof(size_t)), 0};
}

static int smallest_first(const void *left, const void *right)
{
    return KL_DESCENDING(*(const double *)right, *(const double *)left);
}

double kl_median(double *values, size_t count)
{
    kl_sort(values, count, sizeof *values, smallest_first);
    return count ? values[count / 2] : NAN;
}

const char *kl_spans_text(struct kl_arena *arena, const double *numbers, size_t count)
{
    const char *text = "";
    size_t first = 0;
    for (size_t spans = 0; first < count && spans < MAX_NAMED_SPANS; spans++) {
        size_t last = first;
        while (last + 1 < count && numbers[last + 1] <= numbers[last] + 1)
            last++;
        text = kl_format(arena, numbers[last] > numbers[first] ? "%s%s%.0f-%.0f" : "%s%s%.0f", text,
                         spans ? ", " : "", numbers[first], numbers[last]);
        first = last + 1;
    }
    return first < count ? kl_format(arena, "%s and %zu more", text, count - first) : text;
}

const char *kl_process_set_text(struct kl_arena *arena, const kl_processes *processes,
                                struct kl_process_set set, bool opens)
{
    const struct kl_summary *first = &processes->item[set.item[0]];
    bool are_ranks = true;
    bool have_pids = true;
    for (size_t index = 0; index < set.count; index++) {
        const struct kl_summary *process = &processes->item[set.item[index]];
        are_ranks &= process->rank >= 0;
        have_pids &= process->coverage.has_header;
    }
    if (!are_ranks && !have_pids)
        return set.count == 1 ? first->path : kl_format(arena, "%zu files", set.count);
    double *numbers = kl_new(set.count, sizeof *numbers);
    for (size_t index = 0; index < set.count; index++) {
        const struct kl_summary *process = &processes->item[set.item[index]];
        numbers[index] = are_ranks ? (double)process->rank : (double)process->identity.pid;
    }
    kl_median(numbers, set.count);
    bool is_one = numbers[0] == numbers[set.count - 1];
    const char *noun = are_ranks ? (is_one ? "rank" : "ranks") : (is_one ? "process" : "processes");
    char *text = set.count == processes->count && set.count > 2 && !is_one
                     ? kl_format(arena, "all %s %s", kl_number((double)set.count).text, noun)
                     : kl_format(arena, "%s %s", noun, kl_spans_text(arena, numbers, set.count));
    free(numbers);
    *text = opens ? (char)toupper(*text) : *text;
    return text;
}

const struct kl_device_summary *kl_main_device(const struct kl_summary *process)
{
    const struct kl_device_summary *busiest = NULL;
    for (size_t index = 0; index < process->device_count; index++) {
        if (!busiest || process->device[index].launches > busiest->launches)
            busiest = &process->device[index];
    }
    return busiest;
}
