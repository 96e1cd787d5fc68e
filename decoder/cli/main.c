#include <errno.h>
#include <string.h>

#include "decoder/cli/cli.h"

static const struct kl_subcommand *const commands[] = {
    &kl_run_command,      &kl_report_command, &kl_whatif_command, &kl_export_command,
    &kl_timeline_command, &kl_dump_command,   &kl_doctor_command, NULL};

static void print_usage(FILE *out)
{
    fputs("Kernalin is a flight recorder for GPU jobs.\n\n"
          "  kernalin run -- python train.py\n"
          "  LD_PRELOAD=libkernalin.so python train.py; kernalin report\n\n",
          out);
    for (size_t index = 0; commands[index]; index++)
        fprintf(out, "  %-10s%s\n", commands[index]->name, commands[index]->purpose);
    fputs("\n`kernalin COMMAND --help` says more.\n", out);
}

static int dispatch(int count, char **arguments)
{
    if (count < 2) {
        print_usage(stderr);
        return KL_EXIT_BAD_INPUT;
    }
    const char *name = arguments[1];
    for (size_t index = 0; commands[index]; index++) {
        if (strcmp(name, commands[index]->name) == 0)
            return commands[index]->run(count - 1, arguments + 1);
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
