#include "libkernalin/sampling/unwind/walk.h"

#include "libkernalin/format/hash.h"
#include "libkernalin/sampling/unwind/instructions.h"
#include "libkernalin/sampling/unwind/peek.h"

enum {
    CACHE_SLOTS = 1024,
    MAX_FRAME_BYTES = 8 << 20,
};

/* What is known of one address in the code. */
struct place {
    uint64_t key;
    const struct kl_module *module;
    struct kl_frame_rule rule;
    bool has_rule;
};

struct walk {
    struct kl_thread_state state;
    struct place place;
    bool is_spoiled; /* a module was unloaded */
};

static struct place place_at(struct walk *walk, uintptr_t address, bool is_return)
{
    static struct place cache[CACHE_SLOTS];
    /* A call may be the last instruction of its function. */
    uintptr_t pc = address - is_return;
    const struct kl_module *module = address ? kl_module_at(pc) : NULL;
    if (!module)
        return (struct place){0};
    uint64_t key = kl_hash_mix(kl_hash_mix(is_return, module->serial), pc);
    struct place *place = &cache[key % CACHE_SLOTS];
    if (place->key != key) {
        *place = (struct place){.key = key, .module = module};
        place->has_rule = kl_find_frame_rule(module->eh_frame_hdr, pc, &place->rule) &&
                          (!is_return || kl_follows_call(address));
        /* At once, so that a rule read from a module that came and went is not kept. */
        walk->is_spoiled |= !kl_modules_check();
    }
    return *place;
}

/* 0 outside the live part of the stack. */
static uintptr_t stack_word(const struct kl_thread_state *state, uintptr_t address)
{
    uintptr_t word = 0;
    if (address - state->registers[KL_SP] > MAX_FRAME_BYTES)
        return 0;
    if (!state->copy)
        return kl_peek(address, &word, sizeof word) ? word : 0;
    if (address - state->copy_start + sizeof word <= state->copy_bytes)
        memcpy(&word, state->copy + (address - state->copy_start), sizeof word);
    return word;
}

#ifdef __aarch64__

/* The return address is in a register until the function saves it, and a leaf needs no frame. */
static bool is_frame(const struct kl_frame_rule *rule, uintptr_t cfa, uintptr_t stack_pointer)
{
    return cfa >= stack_pointer + (rule->saved_at[KL_LR] != KL_REGISTER_UNCHANGED);
}

static uintptr_t cfa_without_register(struct walk *walk)
{
    (void)walk;
    return 0;
}

#else

enum {
    WORD_BYTES = 8,
    MAX_PUSHES = 6, /* the registers that a function keeps for its caller, and one for alignment */
};

static bool is_frame(const struct kl_frame_rule *rule, uintptr_t cfa, uintptr_t stack_pointer)
{
    return cfa > stack_pointer && rule->saved_at[KL_PC] == -WORD_BYTES;
}

/* A blocked thread's rbp is unknown until a frame that saved it is passed. Above a function's
 * locals lie only the registers that it pushed and then its return address, so the first address of
 * code there is taken, provided that it follows a call to this very function. */
static uintptr_t cfa_without_register(struct walk *walk)
{
    const struct kl_frame_rule *rule = &walk->place.rule;
    if (rule->cfa_register != KL_FP || rule->cfa_offset != 2 * WORD_BYTES)
        return 0;
    int32_t locals = kl_locals_bytes(rule->cfa_register_since, walk->state.registers[KL_PC]);
    uintptr_t slot = walk->state.registers[KL_SP] + (uintptr_t)locals;
    for (unsigned pushes = 0; locals >= 0 && pushes <= MAX_PUSHES; pushes++) {
        slot += WORD_BYTES;
        uintptr_t address = stack_word(&walk->state, slot);
        struct place caller = place_at(walk, address, true);
        if (caller.has_rule)
            return kl_called_function(caller.module, address) == rule->function ? slot + WORD_BYTES
                                                                                : 0;
    }
    return 0;
}

#endif

static uintptr_t cfa_of(struct walk *walk)
{
    const struct kl_frame_rule *rule = &walk->place.rule;
    uintptr_t base = walk->state.registers[rule->cfa_register];
    return base ? base + (uintptr_t)rule->cfa_offset : cfa_without_register(walk);
}

static bool step_to_caller(struct walk *walk)
{
    const struct kl_frame_rule *rule = &walk->place.rule;
    uintptr_t *registers = walk->state.registers;
    uintptr_t cfa = cfa_of(walk);
    if (!is_frame(rule, cfa, registers[KL_SP]) || rule->saved_at[KL_SP] != KL_REGISTER_UNCHANGED)
        return false;
    for (enum kl_register which = 0; which < KL_OTHER_REGISTER; which++) {
        int32_t offset = rule->saved_at[which];
        if (offset == KL_REGISTER_LOST)
            registers[which] = 0;
        else if (offset != KL_REGISTER_UNCHANGED)
            registers[which] = stack_word(&walk->state, cfa + (uintptr_t)offset);
    }
    uintptr_t return_address = kl_code_address(registers[KL_RETURN_REGISTER]);
    registers[KL_RETURN_REGISTER] = 0; /* the call overwrote the caller's */
    registers[KL_PC] = return_address;
    registers[KL_SP] = cfa;
    walk->place = place_at(walk, registers[KL_PC], true);
    return walk->place.has_rule;
}

unsigned kl_walk_stack(struct kl_thread_state state, uintptr_t last_function,
                       struct kl_walked_frame *frames, unsigned capacity)
{
    struct walk walk = {.state = state};
    unsigned count = 0;
    walk.place = place_at(&walk, state.registers[KL_PC], false);
    if (!walk.place.has_rule)
        return 0;
    frames[count++] = (struct kl_walked_frame){walk.place.module, walk.place.rule.function + 1};
    while (count < capacity && walk.place.rule.function != last_function && step_to_caller(&walk))
        frames[count++] = (struct kl_walked_frame){walk.place.module, walk.state.registers[KL_PC]};
    return !walk.is_spoiled && kl_modules_check() ? count : 0;
}
