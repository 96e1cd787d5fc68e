#include "decoder/base/spelling.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "decoder/base/memory.h"

size_t kl_edit_distance(const char *one, const char *other)
{
    size_t length = strlen(other);
    size_t *row = kl_new(length + 1, sizeof *row);
    for (size_t column = 0; column <= length; column++)
        row[column] = column;
    for (; *one; one++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= length; column++) {
            size_t changed = diagonal + (tolower((unsigned char)*one) !=
                                         tolower((unsigned char)other[column - 1]));
            diagonal = row[column];
            size_t shifted = 1 + (diagonal < row[column - 1] ? diagonal : row[column - 1]);
            row[column] = changed < shifted ? changed : shifted;
        }
    }
    size_t distance = row[length];
    free(row);
    return distance;
}
