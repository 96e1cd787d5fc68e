#include <errno.h>
#include <string.h>

#include "decoder/cli/cli.h"

const struct kl_subcommand *const kl_commands[] = {&kl_run_command,
                                                   &kl_report_command,
                                                   &kl_diff_command,
                                                   &kl_whatif_command,
                                                   &kl_watch_command,
                                                   &kl_export_command,
                                                   &kl_timeline_command,
                                                   &kl_dump_command,
                                                   &kl_doctor_command,
                                                   &kl_path_command,
                                                   &kl_completion_command,
                                                   &kl_manual_command,
                                                   NULL};

static void print_usage(FILE *out)
{
    fputs("Kernalin is a flight recorder for GPU jobs.\n\n"
          "  kernalin run -- python train.py\n"
          "  LD_PRELOAD=$(kernalin path) python train.py; kernalin report\n\n",
          out);
    for (size_t index = 0; kl_commands[index]; index++)
        fprintf(out, "  %-12s%s\n", kl_commands[index]->name, kl_commands[index]->purpose);
    fputs("\n`kernalin COMMAND --help` says more.\n", out);
}

static int dispatch(int count, char **arguments)
{
    if (count < 2) {
        print_usage(stderr);
        return KL_EXIT_BAD_INPUT;
    }
    const char *name = arguments[1];
    for (size_t index = 0; kl_commands[index]; index++) {
        if (strcmp(name, kl_commands[index]->name) == 0)
            return kl_commands[index]->run(count - 1, arguments + 1);
    }
    if (strcmp(name, "--version") == 0)
        puts("kernalin " KL_VERSION);
    else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        print_usage(stdout);
    else
        return kl_complain("%s is not a command; `kernalin --help` lists them", name);
    return KL_EXIT_DONE;
}

int main(int count, char **arguments)
{
    int status = dispatch(count, arguments);
    if (fflush(stdout) != 0 || ferror(stdout))
        return kl_complain("the output could not be written (%s)", strerror(errno));
    return status;
}
