/* peak_memory FILE COMMAND...: runs the command and writes its peak resident KiB to the file.
 *
 * A child inherits its parent's peak, so a large Python process cannot measure a small one. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    struct rusage usage;
    int status = 1;
    pid_t child = count > 2 ? fork() : -1;
    if (child == 0) {
        execvp(arguments[2], arguments + 2);
        _exit(127);
    }
    FILE *file =
        child > 0 && wait4(child, &status, 0, &usage) > 0 ? fopen(arguments[1], "w") : NULL;
    if (!file)
        return 1;
    fprintf(file, "%ld\n", usage.ru_maxrss);
    return fclose(file) != 0 || status != 0;
}
