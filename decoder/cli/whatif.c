#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/traces.h"
#include "decoder/render/json/whatif.h"
#include "decoder/render/text/whatif.h"

#define VARIABLE_END "_ALLOC_CONF"

struct request {
    struct kl_question question;
    bool as_json;
    bool everything;
};

static int answer(const struct request *request, const struct kl_traces *traces)
{
    struct kl_whatif_answers answers = {0};
    int status = KL_EXIT_BAD_INPUT;
    for (size_t index = 0; index < traces->files.count && !answers.mistake; index++)
        kl_whatif_answers_add(&answers, traces->files.item[index].path, &request->question);
    for (size_t index = 0; index < answers.unread.count; index++)
        kl_complain("%s: %s", answers.unread.item[index].path, answers.unread.item[index].error);
    if (answers.mistake) {
        kl_complain("--conf: %s", answers.mistake);
    } else if (answers.list.count) {
        kl_whatif_answers_conclude(&answers);
        if (request->as_json)
            kl_render_whatif_json(stdout, &answers);
        else
            kl_render_whatif_text(stdout, &answers, request->everything);
        status = KL_EXIT_DONE;
    }
    kl_whatif_answers_free(&answers);
    return status;
}

/* A command may follow a variable's value. Within a value, a space is always beside punctuation. */
static void cut_off_command(char *value)
{
    for (char *space = strchr(value, ' '); space; space = strchr(space + 1, ' ')) {
        if (space > value && !strchr(" ,:[", space[-1]) &&
            !strchr(",:]", space[strspn(space, " ")])) {
            *space = '\0';
            return;
        }
    }
}

/* The value within a line from a shell, a Dockerfile, YAML or Python. No setting has a quote. */
static const char *pasted_value(const char *text, struct kl_arena *arena)
{
    static const char *const dropped[] = {"\"",     "'",      "`",      "\\",     ";",
                                          "\t",     "\r",     "\n",     " ",      "\ufeff",
                                          "\u00a0", "\u2018", "\u2019", "\u201c", "\u201d"};
    const char *name = strcasestr(text, VARIABLE_END);
    if (name)
        text = name + strlen(VARIABLE_END) + strspn(name + strlen(VARIABLE_END), "\"'] =:,");
    char *value = kl_format(arena, "%.*s", (int)strcspn(text, name ? "#)" : "#"), text);
    if (name)
        cut_off_command(value);
    char *kept = value;
    for (const char *at = value; *at;) {
        size_t skipped = 0;
        for (size_t index = 0; index < KL_COUNT(dropped); index++)
            skipped +=
                strncmp(at, dropped[index], strlen(dropped[index])) ? 0 : strlen(dropped[index]);
        if (skipped)
            at += skipped;
        else
            *kept++ = *at++;
    }
    *kept = '\0';
    return value;
}

/* A mistake that no release would accept is told before a long file is read. */
static bool is_plausible(const char *text, struct kl_arena *arena)
{
    struct kl_conf conf = kl_default_conf();
    const char *mistake = kl_conf_apply(&conf, text, KL_UNKNOWN_RELEASE, false, arena);
    if (mistake)
        kl_complain("--conf: %s", mistake);
    return !mistake;
}

/* 0 unless it is a batch size. Moves `text` past it, and past any spaces. */
static uint64_t read_batch_size(const char **text)
{
    char *end = NULL;
    *text += strspn(*text, " ");
    uint64_t size = isdigit((unsigned char)**text) ? strtoull(*text, &end, 10) : 0;
    *text = end ? end + strspn(end, " ") : *text;
    return size <= KL_MAX_BATCH ? size : 0;
}

static bool read_batch(const char *text, struct kl_change_question *change)
{
    const char *at = text;
    change->old_batch = read_batch_size(&at);
    bool has_colon = *at == ':';
    at += has_colon;
    at += strspn(at, " ");
    bool wants_largest = strncasecmp(at, "max", strlen("max")) == 0;
    at += wants_largest ? strlen("max") : 0;
    change->new_batch = wants_largest ? 0 : read_batch_size(&at);
    bool is_valid = change->old_batch && has_colon && (wants_largest || change->new_batch) &&
                    !at[strspn(at, " ")];
    if (!is_valid)
        kl_complain("--batch takes the recorded batch size and another, as in 8:4 or 8:max, not %s",
                    text);
    return is_valid;
}

static bool read_options(struct request *request, int count, char **arguments,
                         struct kl_traces *traces)
{
    struct kl_arena *arena = &traces->arena;
    static const struct option options[] = {{"conf", required_argument, NULL, 'c'},
                                            {"batch", required_argument, NULL, 'b'},
                                            {"checkpointing", no_argument, NULL, 'k'},
                                            {"memory-limit", required_argument, NULL, 'm'},
                                            {"device", required_argument, NULL, 'd'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"all", no_argument, NULL, 'a'},
                                            KL_CHOICE_OPTIONS,
                                            KL_HELP_OPTION,
                                            {0}};
    struct kl_question *question = &request->question;
    const char **confs = (const char **)kl_arena_new(arena, (size_t)count * sizeof *confs);
    *question = (struct kl_question){.confs = confs, .device = -1};
    for (int option = 0; (option = kl_next_option(&kl_whatif_command, count, arguments, options,
                                                  KL_HELP_LETTERS)) >= 0;) {
        request->as_json |= option == 'j';
        request->everything |= option == 'a';
        question->change.checkpoints |= option == 'k';
        const char *conf = option == 'c' ? pasted_value(optarg, arena) : NULL;
        if (conf)
            confs[question->conf_count++] = conf;
        if ((conf && !is_plausible(conf, arena)) ||
            (option == 'b' && !read_batch(optarg, &question->change)) ||
            (option == 'm' && !kl_read_memory_limit(optarg, &question->limit_bytes)) ||
            (option == 'd' && !kl_read_device(optarg, &question->device)) ||
            !kl_traces_choose(traces, option, optarg))
            return false;
    }
    question->window = traces->window;
    return true;
}

static int run(int count, char **arguments)
{
    struct request request = {0};
    struct kl_traces traces = {0};
    int status = KL_EXIT_BAD_INPUT;
    if (read_options(&request, count, arguments, &traces)) {
        kl_traces_find(&traces, count - optind, arguments + optind);
        status = answer(&request, &traces);
    }
    kl_traces_free(&traces);
    return status;
}

const struct kl_subcommand kl_whatif_command = {
    .name = "whatif",
    .purpose = "Predict memory with another batch size, checkpointing or allocator setting",
    .help =
        "usage: kernalin whatif [OPTION...] [PATH...]\n\n"
        "Replays a job's allocations through a model of PyTorch's caching allocator. With none\n"
        "of the first three options, it tries the usual settings and ranks them. PATH is as for\n"
        "`kernalin report`.\n\n"
        "  --batch OLD:NEW      the recorded batch size, and another; OLD:max finds the largest\n"
        "  --checkpointing      with activation checkpointing of each repeated layer\n"
        "  --conf TEXT          as in PYTORCH_CUDA_ALLOC_CONF; '' is PyTorch's defaults\n"
        "  --memory-limit SIZE  the most that PyTorch may reserve, in place of the GPU's memory\n"
        "  --device N           only this GPU\n"
        "  --all                every setting, and every GPU in full\n"
        "  --json               all of it, for programs\n" KL_RUN_HELP KL_WINDOW_HELP "\n"
        "  kernalin whatif\n"
        "  kernalin whatif --batch 8:max --checkpointing\n"
        "  kernalin whatif snapshot.pickle --conf expandable_segments:True --memory-limit 24GiB\n",
    .run = run,
};
