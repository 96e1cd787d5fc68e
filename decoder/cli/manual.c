/* The library's path, the manual page and shell completion. The last two are made from the
 * subcommands' own help, so that they cannot fall behind it. */
#include <string.h>

#include "decoder/cli/cli.h"

static const char *only_argument(const struct kl_subcommand *command, int count, char **arguments)
{
    static const struct option options[] = {KL_HELP_OPTION, {0}};
    while (kl_next_option(command, count, arguments, options, KL_HELP_LETTERS) >= 0)
        continue;
    return optind + 1 == count ? arguments[optind] : (optind == count ? "" : NULL);
}

static int print_path(int count, char **arguments)
{
    struct kl_arena arena = {0};
    const char *argument = only_argument(&kl_path_command, count, arguments);
    if (!argument || *argument)
        return kl_complain("path takes no arguments");
    const char *why_not;
    const char *library = kl_library_path(&arena, &why_not);
    int status = library ? KL_EXIT_DONE : kl_complain("%s", why_not);
    if (library)
        puts(library);
    kl_arena_free(&arena);
    return status;
}

/* Prints each long option that begins a line of the help, between two texts. */
static void put_options(const struct kl_subcommand *command, const char *before, const char *after)
{
    for (const char *line = command->help; (line = strstr(line, "\n  -")); line++) {
        const char *name = strstr(line, "--") + 2;
        printf("%s%.*s%s", before, (int)strcspn(name, " \n"), name, after);
    }
    printf("%shelp%s", before, after);
}

static void put_bash(void)
{
    puts("_kernalin() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} choices=\n"
         "    case ${COMP_WORDS[COMP_CWORD - 1]} in\n"
         "    --format) choices='perfetto pprof snapshot tables' ;;\n"
         "    --fail-on) choices='info warning critical' ;;\n"
         "    --at) choices='peak oom end' ;;\n"
         "    completion) choices='bash zsh fish' ;;\n"
         "    esac\n"
         "    case $COMP_CWORD:${COMP_WORDS[1]}:$word in");
    fputs("    1:*) choices='--help --version", stdout);
    for (size_t index = 0; kl_commands[index]; index++)
        printf(" %s", kl_commands[index]->name);
    for (size_t index = 0; kl_commands[index]; index++) {
        printf("' ;;\n    *:%s:-*) choices='", kl_commands[index]->name);
        put_options(kl_commands[index], "--", " ");
    }
    puts("' ;;\n"
         "    esac\n"
         "    COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n"
         "}\n"
         "complete -o default -F _kernalin kernalin");
}

static void put_fish(void)
{
    for (size_t index = 0; kl_commands[index]; index++) {
        const struct kl_subcommand *command = kl_commands[index];
        printf("complete -c kernalin -f -n __fish_use_subcommand -a %s -d \"%s\"\n", command->name,
               command->purpose);
        printf("complete -c kernalin -n '__fish_seen_subcommand_from %s'", command->name);
        put_options(command, " -l ", "");
        putchar('\n');
    }
}

static int print_completion(int count, char **arguments)
{
    const char *shell = only_argument(&kl_completion_command, count, arguments);
    bool is_zsh = shell && strcmp(shell, "zsh") == 0;
    if (is_zsh)
        puts("autoload -U +X compinit bashcompinit && compinit && bashcompinit");
    if (is_zsh || (shell && strcmp(shell, "bash") == 0))
        put_bash();
    else if (shell && strcmp(shell, "fish") == 0)
        put_fish();
    else
        return kl_complain("completion takes bash, zsh or fish");
    return KL_EXIT_DONE;
}

static void put_roff(const char *text)
{
    for (bool opens_line = true; *text; opens_line = *text++ == '\n') {
        if (opens_line && (*text == '.' || *text == '\''))
            fputs("\\&", stdout);
        if (*text == '\\' || *text == '-')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else if (*text == '`' || *text == '\'')
            fputs(*text == '`' ? "\\(ga" : "\\(aq", stdout);
        else
            putchar(*text);
    }
}

static const char *const settings[][2] = {
    {"KERNALIN_DIR", "Where traces go; kernalin-traces if it is not set."},
    {"KERNALIN_RING_SIZE", "The cap on one trace, from 4M; 64M if it is not set."},
    {"KERNALIN_DIR_SIZE", "A cap on the whole folder."},
    {"KERNALIN_MODE", "flight, timeline for exact GPU times, or counters for hardware counters."},
    {"KERNALIN_BUDGET", "A cap on the recorder's own cost, in percent."},
    {"KERNALIN_JOB", "The job's name, in place of the launcher's."},
    {"KERNALIN_DISABLE", "1 turns recording off."},
    {"NO_COLOR", "No colour, even on a terminal."},
};

static int print_manual(int count, char **arguments)
{
    const char *argument = only_argument(&kl_manual_command, count, arguments);
    if (!argument || *argument)
        return kl_complain("manual takes no arguments");
    puts(".TH KERNALIN 1 \"\" \"kernalin " KL_VERSION "\"\n"
         ".SH NAME\nkernalin \\- a flight recorder for GPU jobs\n"
         ".SH SYNOPSIS\n.B kernalin run \\-\\- python train.py\n.br\n"
         ".B LD_PRELOAD=$(kernalin path) python train.py; kernalin report\n"
         ".SH DESCRIPTION\n"
         "The library records every kernel launch, allocation and PyTorch allocator event, with "
         "its\n"
         "Python line, in a ring file that survives a kill. The command says why the job ran out "
         "of\n"
         "memory or ran slowly, which line is to blame, and what one change would save.\n"
         ".SH COMMANDS");
    for (size_t index = 0; kl_commands[index]; index++) {
        printf(".SS %s\n", kl_commands[index]->name);
        put_roff(kl_commands[index]->purpose);
        puts(".\n.PP\n.nf");
        put_roff(kl_commands[index]->help);
        puts(".fi");
    }
    puts(".SH ENVIRONMENT");
    for (size_t index = 0; index < KL_COUNT(settings); index++) {
        printf(".TP\n.B %s\n", settings[index][0]);
        put_roff(settings[index][1]);
        putchar('\n');
    }
    puts(".SH EXIT STATUS\n"
         "0 when done, 1 if a gate tripped, and 2 for bad usage or unreadable input.\n"
         ".B run\nexits as its job did.");
    return KL_EXIT_DONE;
}

const struct kl_subcommand kl_path_command = {
    .name = "path",
    .purpose = "Print the recorder's path, for LD_PRELOAD",
    .help = "usage: kernalin path\n\n"
            "Prints the path of the libkernalin.so that belongs to this command.\n\n"
            "  LD_PRELOAD=$(kernalin path) python train.py\n",
    .run = print_path,
};

const struct kl_subcommand kl_completion_command = {
    .name = "completion",
    .purpose = "Print a shell's completion script",
    .help = "usage: kernalin completion bash|zsh|fish\n\n"
            "Prints a script that completes commands and options.\n\n"
            "  source <(kernalin completion bash)\n"
            "  kernalin completion fish | source\n",
    .run = print_completion,
};

const struct kl_subcommand kl_manual_command = {
    .name = "manual",
    .purpose = "Print the manual page",
    .help = "usage: kernalin manual\n\n"
            "Prints the source of kernalin(1).\n\n"
            "  kernalin manual | man -l -\n",
    .run = print_manual,
};
