#include "decoder/base/command.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_OUTPUT_BYTES = 64 << 20,
    READ_BYTES = 1 << 16,
    NOT_RUN = 127,
};

static _Noreturn void exec_child(const char *const *arguments, const char *const *variables,
                                 int output)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(output, STDOUT_FILENO);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDERR_FILENO);
    for (; variables && *variables; variables++)
        putenv((char *)*variables);
    execvp(arguments[0], (char *const *)arguments);
    _exit(NOT_RUN);
}

char *kl_output_of(struct kl_arena *arena, const char *const *arguments,
                   const char *const *variables)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    pid_t child = fork();
    if (child == 0)
        exec_child(arguments, variables, ends[1]);
    close(ends[1]);
    char *text = NULL;
    size_t capacity = 0;
    size_t length = 0;
    for (ssize_t count = 1; count > 0 && length < MAX_OUTPUT_BYTES;) {
        text = kl_grow(text, &capacity, length + READ_BYTES + 1, 1);
        count = read(ends[0], text + length, READ_BYTES);
        length += count > 0 ? (size_t)count : 0;
    }
    close(ends[0]);
    int status = -1;
    if (child > 0)
        waitpid(child, &status, 0);
    char *output = status == 0 ? kl_format(arena, "%s", text) : NULL;
    free(text);
    return output;
}
