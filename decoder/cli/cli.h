/* The subcommands, and what they share. Each takes its own name as arguments[0]. */
#ifndef KL_CLI_CLI_H
#define KL_CLI_CLI_H

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "decoder/base/memory.h"

enum {
    KL_EXIT_DONE = 0,
    KL_EXIT_GATE = 1,
    KL_EXIT_BAD_INPUT = 2,
};

struct kl_subcommand {
    const char *name;
    const char *purpose;
    const char *help;
    int (*run)(int count, char **arguments);
};

extern const struct kl_subcommand kl_run_command;
extern const struct kl_subcommand kl_report_command;
extern const struct kl_subcommand kl_whatif_command;
extern const struct kl_subcommand kl_export_command;
extern const struct kl_subcommand kl_timeline_command;
extern const struct kl_subcommand kl_dump_command;
extern const struct kl_subcommand kl_doctor_command;
extern const struct kl_subcommand kl_diff_command;
extern const struct kl_subcommand kl_watch_command;
extern const struct kl_subcommand kl_path_command;
extern const struct kl_subcommand kl_completion_command;
extern const struct kl_subcommand kl_manual_command;
extern const struct kl_subcommand *const kl_commands[]; /* ends with NULL */

/* One line on stderr. Returns KL_EXIT_BAD_INPUT. */
int kl_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* getopt_long, but --help and mistakes end the program. Every table has KL_HELP_OPTION, and
 * all `letters` have KL_HELP_LETTERS. */
int kl_next_option(const struct kl_subcommand *command, int count, char **arguments,
                   const struct option *options, const char *letters);

#define KL_HELP_LETTERS ":h"
#define KL_HELP_OPTION                 \
    {                                  \
        "help", no_argument, NULL, 'h' \
    }

/* The values of options that several commands have. Each complains, and is false, on a mistake. */
bool kl_read_memory_limit(const char *text, uint64_t *bytes);
bool kl_read_count(const char *option, const char *text, long most, uint64_t *count);
bool kl_read_device(const char *text, int *device);

double kl_seconds_now(void); /* monotonic */

/* libkernalin.so, beside this program or in ../lib, if LD_PRELOAD can name it. Else NULL. */
const char *kl_library_path(struct kl_arena *arena, const char **why_not);

/* LD_PRELOAD's value with the library put first. */
const char *kl_preload_list(struct kl_arena *arena, const char *library);

#endif
