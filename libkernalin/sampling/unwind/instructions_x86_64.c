#include "libkernalin/sampling/unwind/instructions.h"

#include "libkernalin/sampling/unwind/peek.h"

enum {
    CALL_RELATIVE = 0xe8,
    INDIRECT = 0xff, /* the next byte says whether it is a call or a jump, and through what */
    CALL_BY_RIP = 0x15,
    JUMP_BY_RIP = 0x25,
    BND_PREFIX = 0xf2,
    LONGEST_CALL_BYTES = 7,
    MAX_SCAN_BYTES = 4096,
    PROLOGUE_BYTES = 96,
    STACK_PROBE_BYTES = 4096, /* a larger frame is taken in steps of this size */
};

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define SUB_BYTE_FROM_RSP "\x48\x83\xec"
#define SUB_LONG_FROM_RSP "\x48\x81\xec"
#define ADD_MINUS_128_TO_RSP "\x48\x83\xc4\x80"
#define MOV_RSP_TO_RBP "\x48\x89\xe5"
#define ALIGN_RSP "\x48\x83\xe4"
#define STARTS_WITH(code, text) (memcmp(code, text, sizeof(text) - 1) == 0)

static int32_t int32_at(const uint8_t *code)
{
    int32_t value = 0;
    memcpy(&value, code, sizeof value);
    return value;
}

/* The length of an indirect call with this ModRM byte, or 0 for another instruction. */
static unsigned indirect_call_bytes(uint8_t modrm, uint8_t sib)
{
    unsigned mode = modrm >> 6;
    bool has_sib = mode != 3 && (modrm & 7) == 4;
    bool has_no_base = mode == 0 && ((has_sib ? sib : modrm) & 7) == 5;
    unsigned displacement = mode == 2 || has_no_base ? 4 : mode == 1;
    return (modrm >> 3 & 7) == 2 ? 2 + has_sib + displacement : 0;
}

bool kl_follows_call(uintptr_t address)
{
    uint8_t code[LONGEST_CALL_BYTES + 1] = {0};
    if (!kl_peek(address - LONGEST_CALL_BYTES, code, LONGEST_CALL_BYTES))
        return false;
    for (unsigned bytes = 2; bytes <= LONGEST_CALL_BYTES; bytes++) {
        const uint8_t *at = code + LONGEST_CALL_BYTES - bytes;
        if ((at[0] == CALL_RELATIVE && bytes == 5) ||
            (at[0] == INDIRECT && indirect_call_bytes(at[1], at[2]) == bytes))
            return true;
    }
    return false;
}

static bool peek_in(const struct kl_module *module, uintptr_t address, void *into, size_t bytes)
{
    return address >= module->start && address < module->end && kl_peek(address, into, bytes);
}

static uintptr_t got_entry(const struct kl_module *module, uintptr_t address)
{
    uintptr_t entry = 0;
    return peek_in(module, address, &entry, sizeof entry) ? entry : 0;
}

uintptr_t kl_called_function(const struct kl_module *module, uintptr_t return_address)
{
    uint8_t call[6];
    uint8_t stub[11];
    if (!kl_peek(return_address - sizeof call, call, sizeof call))
        return 0;
    uintptr_t target = return_address + (uintptr_t)int32_at(call + 2);
    if (call[0] == INDIRECT && call[1] == CALL_BY_RIP)
        return got_entry(module, target);
    if (call[1] != CALL_RELATIVE || !peek_in(module, target, stub, sizeof stub))
        return 0;
    size_t jump = STARTS_WITH(stub, ENDBR64) ? sizeof ENDBR64 - 1 : 0;
    jump += stub[jump] == BND_PREFIX;
    if (stub[jump] != INDIRECT || stub[jump + 1] != JUMP_BY_RIP)
        return target;
    return got_entry(module, target + jump + sizeof call + (uintptr_t)int32_at(stub + jump + 2));
}

/* As alloca does. */
static bool subtracts_register_from_rsp(const uint8_t *code)
{
    return (code[0] & 0xfb) == 0x48 && code[1] == 0x29 && (code[2] & 0xc7) == 0xc4;
}

static int32_t constant_taken_from_rsp(const uint8_t *code)
{
    if (STARTS_WITH(code, SUB_BYTE_FROM_RSP))
        return (int8_t)code[3];
    if (STARTS_WITH(code, SUB_LONG_FROM_RSP))
        return int32_at(code + 3);
    return STARTS_WITH(code, ADD_MINUS_128_TO_RSP) ? 128 : 0;
}

int32_t kl_locals_bytes(uintptr_t frame_set_at, uintptr_t pc)
{
    uint8_t code[MAX_SCAN_BYTES + sizeof(uint64_t)] = {0};
    uintptr_t start = frame_set_at - (sizeof MOV_RSP_TO_RBP - 1);
    size_t bytes = pc - start;
    int32_t locals = 0;
    if (bytes > MAX_SCAN_BYTES || !kl_peek(start, code, bytes) ||
        !STARTS_WITH(code, MOV_RSP_TO_RBP))
        return -1;
    for (const uint8_t *at = code; at < code + bytes; at++) {
        if (subtracts_register_from_rsp(at) || STARTS_WITH(at, ALIGN_RSP))
            return -1;
        if (!locals && (locals = constant_taken_from_rsp(at)) && at > code + PROLOGUE_BYTES)
            return -1;
    }
    return locals < 0 || locals == STACK_PROBE_BYTES ? -1 : locals;
}
