#include "libkernalin/sampling/unwind/eh_frame.h"

#include "libkernalin/sampling/unwind/peek.h"

enum {
    MAX_ENTRY_BYTES = 1 << 16,
    MAX_REMEMBERED = 4,
};

/* DW_EH_PE_* */
enum {
    POINTER_FORMAT = 0x0f,
    POINTER_WORD = 0x00,
    POINTER_UDATA4 = 0x03,
    POINTER_UDATA8 = 0x04,
    POINTER_SDATA4 = 0x0b,
    POINTER_SDATA8 = 0x0c,
    POINTER_PCREL = 0x10,
    POINTER_DATAREL = 0x30,
};

/* DW_CFA_*. The last three hold an operand in their low bits. */
enum {
    OP_NOP = 0x00,
    OP_ADVANCE_LOC1 = 0x02,
    OP_ADVANCE_LOC2 = 0x03,
    OP_ADVANCE_LOC4 = 0x04,
    OP_OFFSET_EXTENDED = 0x05,
    OP_RESTORE_EXTENDED = 0x06,
    OP_UNDEFINED = 0x07,
    OP_REGISTER = 0x09,
    OP_REMEMBER_STATE = 0x0a,
    OP_RESTORE_STATE = 0x0b,
    OP_DEF_CFA = 0x0c,
    OP_DEF_CFA_REGISTER = 0x0d,
    OP_DEF_CFA_OFFSET = 0x0e,
    OP_DEF_CFA_EXPRESSION = 0x0f,
    OP_EXPRESSION = 0x10,
    OP_OFFSET_EXTENDED_SF = 0x11,
    OP_NEGATE_RA_STATE = 0x2d, /* on aarch64: the return address is signed, or no longer is */
    OP_GNU_ARGS_SIZE = 0x2e,
    OP_ADVANCE_LOC = 0x40,
    OP_OFFSET = 0x80,
    OP_RESTORE = 0xc0,
    OPERAND_BITS = 0x3f,
};

struct program {
    struct kl_cursor cursor;
    uintptr_t location;
    uint64_t code_factor;
    uint64_t data_factor;
    struct kl_frame_rule rule;
    struct kl_frame_rule initial;
    struct kl_frame_rule remembered[MAX_REMEMBERED];
    unsigned depth;
};

static uint64_t next_fixed(struct kl_cursor *cursor, unsigned bytes)
{
    uint64_t value = 0;
    for (unsigned index = 0; index < bytes; index++)
        value |= (uint64_t)kl_next_byte(cursor) << 8 * index;
    return value;
}

static uint64_t next_leb128(struct kl_cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned bits = 7; bits < 64; bits += 7) {
        uint8_t byte = kl_next_byte(cursor);
        value |= (uint64_t)(byte & 0x7f) << (bits - 7);
        if (!(byte & 0x80))
            return is_signed && byte & 0x40 ? value | UINT64_MAX << bits : value;
    }
    cursor->failed = true;
    return 0;
}

static uintptr_t next_pointer(struct kl_cursor *cursor, uint8_t encoding)
{
    uintptr_t base = encoding & POINTER_PCREL ? cursor->at : 0;
    uint8_t format = encoding & ~POINTER_PCREL;
    if (format == POINTER_SDATA4)
        return base + (uintptr_t)(int32_t)next_fixed(cursor, 4);
    if (format == POINTER_UDATA4)
        return base + next_fixed(cursor, 4);
    if (format != POINTER_WORD && format != POINTER_UDATA8 && format != POINTER_SDATA8)
        cursor->failed = true;
    return base + next_fixed(cursor, 8);
}

static enum kl_register register_of(uint64_t dwarf_number)
{
    static const uint8_t numbers[] = {KL_DWARF_REGISTERS};
    enum kl_register found = 0;
    while (found < KL_OTHER_REGISTER && numbers[found] != dwarf_number)
        found++;
    return found;
}

static enum kl_register next_register(struct kl_cursor *cursor)
{
    return register_of(next_leb128(cursor, false));
}

static void skip_block(struct kl_cursor *cursor)
{
    uint64_t bytes = next_leb128(cursor, false);
    cursor->failed |= bytes > MAX_ENTRY_BYTES;
    cursor->at += bytes;
}

/* False for an instruction that is not about a saved register. */
static bool run_register_instruction(struct program *program, uint8_t op)
{
    struct kl_cursor *cursor = &program->cursor;
    enum kl_register which =
        op >= OP_OFFSET ? register_of(op & OPERAND_BITS) : next_register(cursor);
    int32_t *saved_at = &program->rule.saved_at[which];
    *saved_at = KL_REGISTER_LOST;
    if (op >= OP_RESTORE || op == OP_RESTORE_EXTENDED)
        *saved_at = program->initial.saved_at[which];
    else if (op >= OP_OFFSET || op == OP_OFFSET_EXTENDED || op == OP_OFFSET_EXTENDED_SF)
        *saved_at =
            (int32_t)(next_leb128(cursor, op == OP_OFFSET_EXTENDED_SF) * program->data_factor);
    else if (op == OP_REGISTER)
        next_register(cursor);
    else if (op == OP_EXPRESSION)
        skip_block(cursor);
    else
        return op == OP_UNDEFINED;
    return true;
}

static bool run_instruction(struct program *program)
{
    struct kl_cursor *cursor = &program->cursor;
    struct kl_frame_rule *rule = &program->rule;
    uint8_t op = kl_next_byte(cursor);
    if ((op & ~OPERAND_BITS) == OP_ADVANCE_LOC) {
        program->location += (op & OPERAND_BITS) * program->code_factor;
    } else if (op >= OP_ADVANCE_LOC1 && op <= OP_ADVANCE_LOC4) {
        program->location +=
            next_fixed(cursor, 1U << (op - OP_ADVANCE_LOC1)) * program->code_factor;
    } else if (op == OP_DEF_CFA || op == OP_DEF_CFA_REGISTER) {
        rule->cfa_register = next_register(cursor);
        rule->cfa_register_since = program->location;
        if (op == OP_DEF_CFA)
            rule->cfa_offset = (int32_t)next_leb128(cursor, false);
    } else if (op == OP_DEF_CFA_OFFSET) {
        rule->cfa_offset = (int32_t)next_leb128(cursor, false);
    } else if (op == OP_DEF_CFA_EXPRESSION) {
        rule->cfa_register = KL_OTHER_REGISTER;
        skip_block(cursor);
    } else if (op == OP_REMEMBER_STATE && program->depth < MAX_REMEMBERED) {
        program->remembered[program->depth++] = *rule;
    } else if (op == OP_RESTORE_STATE && program->depth) {
        *rule = program->remembered[--program->depth];
    } else if (op == OP_GNU_ARGS_SIZE) {
        next_leb128(cursor, false);
    } else if (op != OP_NOP && op != OP_NEGATE_RA_STATE) {
        return run_register_instruction(program, op);
    }
    return true;
}

static bool run_until(struct program *program, uintptr_t end, uintptr_t pc)
{
    while (!program->cursor.failed && program->cursor.at < end && program->location <= pc) {
        if (!run_instruction(program))
            return false;
    }
    return !program->cursor.failed;
}

/* Returns the end of the CIE or FDE. */
static uintptr_t begin_entry(struct kl_cursor *cursor)
{
    uint64_t bytes = next_fixed(cursor, 4);
    cursor->failed |= bytes > MAX_ENTRY_BYTES;
    return cursor->at + bytes;
}

/* Runs the CIE at the cursor, and gives the encoding of its FDEs' addresses. A signal's frame is
 * refused, as is any other augmentation that is not listed here. */
static bool run_cie(struct program *program, uint8_t *encoding)
{
    struct kl_cursor *cursor = &program->cursor;
    uintptr_t end = begin_entry(cursor);
    if (next_fixed(cursor, 4) != 0 || kl_next_byte(cursor) > 3 || kl_next_byte(cursor) != 'z')
        return false;
    struct kl_cursor letters = *cursor;
    while (kl_next_byte(cursor) && cursor->at < end)
        continue;
    program->code_factor = next_leb128(cursor, false);
    program->data_factor = next_leb128(cursor, true);
    if (next_register(cursor) != KL_RETURN_REGISTER)
        return false;
    next_leb128(cursor, false); /* the size of what follows */
    for (uint8_t letter = 0; (letter = kl_next_byte(&letters));) {
        uint8_t value = kl_next_byte(cursor);
        if (letter == 'R')
            *encoding = value;
        else if (letter == 'P')
            next_pointer(cursor, value & POINTER_FORMAT);
        else if (letter != 'L')
            return false;
    }
    return !letters.failed && run_until(program, end, UINTPTR_MAX);
}

/* The last FDE that starts at or before the address, from the sorted table of .eh_frame_hdr. */
static uintptr_t find_fde(uintptr_t header, uintptr_t pc)
{
    struct kl_cursor cursor = {.at = header};
    uint8_t version = kl_next_byte(&cursor);
    uint8_t section_encoding = kl_next_byte(&cursor);
    uint8_t count_encoding = kl_next_byte(&cursor);
    if (version != 1 || kl_next_byte(&cursor) != (POINTER_DATAREL | POINTER_SDATA4))
        return 0;
    next_pointer(&cursor, section_encoding);
    uintptr_t high = next_pointer(&cursor, count_encoding);
    uintptr_t table = cursor.at;
    uintptr_t fde = 0;
    for (uintptr_t low = 0; low < high && !cursor.failed;) {
        uintptr_t middle = low + (high - low) / 2;
        cursor.at = table + middle * 2 * sizeof(int32_t);
        if (header + next_pointer(&cursor, POINTER_SDATA4) <= pc) {
            fde = header + next_pointer(&cursor, POINTER_SDATA4);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return cursor.failed ? 0 : fde;
}

bool kl_find_frame_rule(uintptr_t eh_frame_hdr, uintptr_t pc, struct kl_frame_rule *rule)
{
    struct program program = {
        .cursor = {.at = find_fde(eh_frame_hdr, pc)},
        .rule = {.cfa_register = KL_OTHER_REGISTER, .saved_at[KL_PC] = KL_REGISTER_LOST},
    };
    struct kl_cursor *cursor = &program.cursor;
    uint8_t encoding = POINTER_WORD;
    uintptr_t end = begin_entry(cursor);
    uintptr_t cie_pointer = cursor->at;
    cursor->at = cie_pointer - next_fixed(cursor, 4);
    if (!run_cie(&program, &encoding))
        return false;
    cursor->at = cie_pointer + sizeof(uint32_t);
    program.rule.function = program.location = next_pointer(cursor, encoding);
    if (pc - program.location >= next_pointer(cursor, encoding & POINTER_FORMAT))
        return false;
    skip_block(cursor);
    program.initial = program.rule;
    if (!run_until(&program, end, pc))
        return false;
    *rule = program.rule;
    return true;
}
