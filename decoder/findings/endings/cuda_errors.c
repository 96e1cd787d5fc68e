#include "decoder/findings/endings/cuda_errors.h"

#include "decoder/base/memory.h"
#include "libkernalin/format/failure.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define CHECK_INDICES "Check the indices and sizes there."
#define SANITIZE "Run the job under compute-sanitizer."

/* clang-format off */
static const struct kl_error_words errors[] = {
    {KL_ERROR_ASSERT, "a device-side assert", "assert", true, "Check the input values there."},
    {KL_ERROR_ILLEGAL_ADDRESS, "an illegal memory access", "illegal-address", true, CHECK_INDICES},
    {KL_ERROR_LAUNCH_FAILED, "an unspecified launch failure", "launch-failed", true, CHECK_INDICES},
    {KL_ERROR_ADDRESS_SPACE, "an access to the wrong address space", "address-space", true, SANITIZE,
     "Look for an atomic or another instruction that is given a local or shared address"},
    {KL_ERROR_MISALIGNED_ADDRESS, "a misaligned address", "misaligned-address", true,
     "Check the alignment of the inputs there.",
     "Look for a view or an offset that breaks the alignment that the kernel's loads assume"},
    {KL_ERROR_STACK, "a stack overflow or corruption", "stack", true, SANITIZE,
     "Look for recursion or a local array's index out of range, or raise cudaLimitStackSize"},
    {KL_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction", "illegal-instruction", true, SANITIZE,
     "Check that the kernel was built for this GPU, and that its barriers and descriptors are valid"},
    {KL_ERROR_PROGRAM_COUNTER, "a jump to an invalid address", "program-counter", true, SANITIZE,
     "Look for a function pointer or a virtual call that was set up on the host"},
    {KL_ERROR_TENSOR_MEMORY, "tensor memory that was not freed", "tensor-memory", true,
     "Free it before the kernel ends.",
     "Have the kernel deallocate its tensor memory on every path"},
    {KL_ERROR_TIMEOUT, "a kernel ran past the driver's time limit", "timeout", true,
     "Shorten that kernel.",
     "Split the kernel, end its loop, or use a GPU that drives no display"},
    {KL_ERROR_CONTAINED, "an error that the GPU contained", "contained", false,
     "Check the node's kernel log.",
     "Look for an Xid error in the node's kernel log, and for a peer GPU's memory that had gone"},
    {KL_ERROR_MPS_TERMINATED, "the MPS server ended this client", "mps", false,
     "Read the MPS server's log.", "See in the MPS server's log why it ended this client"},
    {KL_ERROR_EXTERNAL_DEVICE, "an external device that it waited for failed", "external-device",
     false, "Check that device.",
     "Check the device that shares memory or semaphores with this job"},
    {1, "an invalid argument, such as a grid or block that is too large"},
    {KL_ERROR_OUT_OF_MEMORY, "out of memory"},
    {209, "no kernel image for this GPU"},
    {KL_ERROR_ECC, "an uncorrectable ECC error"},
    {KL_ERROR_NVLINK, "an uncorrectable NVLink error"},
    {400, "an invalid handle"},
    {701, "too many resources requested for the launch"},
    {720, "too many blocks for a cooperative launch"},
    {900, "an operation that is not permitted during a CUDA graph capture"},
    {901, "a CUDA graph capture that an earlier call had invalidated"},
    {906, "a use of the default stream during a CUDA graph capture"},
    {0, "an error"},
};

static const struct {
    uint64_t xid;
    const char *text;
} hardware_xids[] = {
    {48, "a double-bit ECC error"},
    {62, "a halt of the GPU's microcontroller"},
    {64, "a failure to remap a faulty memory row"},
    {74, "an NVLink error"},
    {79, "the GPU has fallen off the bus"},
    {94, "a contained memory error"},
    {95, "an uncontained memory error"},
    {119, "a timeout of the GPU's firmware"},
    {120, "an error in the GPU's firmware"},
    {140, "an unrecovered ECC error"},
};
/* clang-format on */

const struct kl_error_words *kl_cuda_error_of(unsigned result)
{
    const struct kl_error_words *error = errors;
    while (error->result && error->result != result)
        error++;
    return error;
}

const char *kl_hardware_xid_text(uint64_t xid)
{
    for (size_t index = 0; index < KL_COUNT(hardware_xids); index++) {
        if (hardware_xids[index].xid == xid)
            return hardware_xids[index].text;
    }
    return NULL;
}
