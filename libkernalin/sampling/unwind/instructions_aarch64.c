#include "libkernalin/sampling/unwind/instructions.h"

#include "libkernalin/sampling/unwind/peek.h"

/* Each with the bits that hold no operand. The second covers blr's authenticating forms too. */
#define BL 0x94000000U
#define BL_BITS 0xfc000000U
#define BLR 0xd63f0000U
#define BLR_BITS 0xfefff000U

bool kl_follows_call(uintptr_t address)
{
    uint32_t code = 0;
    return address % sizeof code == 0 && kl_peek(address - sizeof code, &code, sizeof code) &&
           ((code & BL_BITS) == BL || (code & BLR_BITS) == BLR);
}
