/* rank LAUNCHES STEP_MS [hangs|dies]: one rank of a job that takes 60 steps, or only a third. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/standin/cuda.h"

enum {
    STEPS = 60
};

int main(int count, char **arguments)
{
    void *context = NULL;
    void *layer = NULL;
    void *update = NULL;
    if (count < 3)
        return 2;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleGetFunction(&layer, NULL, "layer");
    cuModuleGetFunction(&update, NULL, "update");
    for (int step = 0; step < (count > 3 ? STEPS / 3 : STEPS); step++) {
        for (long launch = strtol(arguments[1], NULL, 10); launch > 0; launch--)
            cuLaunchKernel(layer, 1024, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL);
        cuLaunchKernel(update, 1024, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL);
        cuStreamSynchronize(NULL);
        usleep(1000 * (unsigned)strtol(arguments[2], NULL, 10));
    }
    if (count > 3 && strcmp(arguments[3], "dies") == 0)
        raise(SIGKILL);
    if (count > 3)
        cuStreamSynchronize(STANDIN_STUCK_STREAM);
    return 0;
}
