/* A module's build id, as native frames record it. The decoder uses the id to reject a file that
 * has been rebuilt since, whose lines would be wrong. */
#ifndef KL_FORMAT_BUILD_ID_H
#define KL_FORMAT_BUILD_ID_H

#include <elf.h>
#include <stdio.h>
#include <string.h>

enum {
    KL_BUILD_ID_TEXT_BYTES = 65
};

/* Writes the build id in hex, if this note segment has one. */
static inline void kl_find_build_id(const uint8_t *notes, const Elf64_Phdr *segment, char *hex)
{
    size_t mask = segment->p_align == 8 ? 7 : 3;
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_filesz;) {
        Elf64_Nhdr note;
        memcpy(&note, notes + at, sizeof note);
        size_t value = (at + sizeof note + note.n_namesz + mask) & ~mask;
        at = (value + note.n_descsz + mask) & ~mask;
        if (note.n_type != NT_GNU_BUILD_ID || note.n_descsz > KL_BUILD_ID_TEXT_BYTES / 2 ||
            value + note.n_descsz > segment->p_filesz)
            continue;
        for (size_t byte = 0; byte < note.n_descsz; byte++)
            snprintf(hex + 2 * byte, 3, "%02x", notes[value + byte]);
        return;
    }
}

#endif
