/* The records that explain how a job died: the GPU's progress, NCCL calls, GPU faults and
 * incidents. Every number is part of the file format. */
#ifndef KL_FORMAT_FAILURE_H
#define KL_FORMAT_FAILURE_H

#include "libkernalin/format/record.h"

/* CUresult values. */
enum kl_cuda_error {
    KL_ERROR_OUT_OF_MEMORY = 2,
    KL_ERROR_DEINITIALIZED = 4,
    KL_ERROR_ECC = 214,
    KL_ERROR_NVLINK = 220,
    KL_ERROR_CONTAINED = 226,
    KL_ERROR_ILLEGAL_ADDRESS = 700,
    KL_ERROR_TIMEOUT = 702,
    KL_ERROR_ASSERT = 710,
    KL_ERROR_STACK = 714,
    KL_ERROR_ILLEGAL_INSTRUCTION = 715,
    KL_ERROR_MISALIGNED_ADDRESS = 716,
    KL_ERROR_ADDRESS_SPACE = 717,
    KL_ERROR_PROGRAM_COUNTER = 718,
    KL_ERROR_LAUNCH_FAILED = 719,
    KL_ERROR_TENSOR_MEMORY = 721,
    KL_ERROR_MPS_TERMINATED = 810,
    KL_ERROR_EXTERNAL_DEVICE = 911,
};

/* Whether every later call on the context fails too. Such an error is that of earlier work. */
static inline bool kl_error_is_sticky(unsigned result)
{
    return result == KL_ERROR_CONTAINED || result == KL_ERROR_ILLEGAL_ADDRESS ||
           result == KL_ERROR_TIMEOUT || result == KL_ERROR_ASSERT ||
           (result >= KL_ERROR_STACK && result <= KL_ERROR_LAUNCH_FAILED) ||
           result == KL_ERROR_TENSOR_MEMORY || result == KL_ERROR_MPS_TERMINATED ||
           result == KL_ERROR_EXTERNAL_DEVICE;
}

static inline bool kl_error_is_of_hardware(unsigned result)
{
    return result == KL_ERROR_ECC || result == KL_ERROR_NVLINK || result == KL_ERROR_CONTAINED;
}

/* A stream's latest progress record holds until its next. */
enum kl_progress_op {
    KL_PROGRESS_MOVING,
    KL_PROGRESS_STILL, /* and had been for the record's duration */
    KL_PROGRESS_AT_ERROR,
};

/* A progress mark is queued just before a launch. The times are in ticks; readers turn them into
 * nanoseconds. */
enum kl_progress_field {
    KL_PROGRESS_REACHED = 1, /* when the last mark that the GPU has reached was queued; 0 if none */
    KL_PROGRESS_NEXT,        /* the same of the mark after that */
    KL_PROGRESS_THREAD,      /* whose per-thread stream it is, or 0 */
    KL_PROGRESS_FIELDS,
};

enum kl_nccl_op {
    KL_NCCL_ALL_REDUCE,
    KL_NCCL_ALL_GATHER,
    KL_NCCL_REDUCE_SCATTER,
    KL_NCCL_REDUCE,
    KL_NCCL_BROADCAST,
    KL_NCCL_ALL_TO_ALL,
    KL_NCCL_GATHER,
    KL_NCCL_SCATTER,
    KL_NCCL_SEND, /* from here on they are no collectives, and have no number */
    KL_NCCL_RECEIVE,
    KL_NCCL_ABORT,
};

/* Stamped when the call is entered. If it fails, a second record follows with NCCL's result. */
enum kl_nccl_field {
    KL_NCCL_COMMUNICATOR = 1, /* the same on each of its ranks; 0 if unknown */
    KL_NCCL_NUMBER,           /* from 1 on each communicator; 0 if captured */
    KL_NCCL_COUNT,            /* of elements, as the call takes it */
    KL_NCCL_TYPE,             /* ncclDataType_t */
    KL_NCCL_PEER,             /* or the root */
    KL_NCCL_RANK,             /* within the communicator */
    KL_NCCL_SIZE,             /* of the communicator; 0 if unknown */
    KL_NCCL_FIELDS,
};

/* What NVML tells of a GPU, whichever process it concerns. */
enum kl_gpu_fault_op {
    KL_FAULT_XID, /* value: its number */
    KL_FAULT_DOUBLE_BIT_ECC,
    KL_FAULT_GPU_LOST,
};

/* Keyframes restate these, for all of the run before them. */
enum kl_incident_op {
    KL_INCIDENT_OOM,        /* of PyTorch's allocator; bytes: the request */
    KL_INCIDENT_DRIVER_OOM, /* that no retry made good */
    KL_INCIDENT_ERROR,      /* detail: the call's kind and operation */
    KL_INCIDENT_GPU_FAULT,  /* detail: the fault's operation; bytes: its value */
    KL_INCIDENT_PAUSE,      /* no call was made; detail: the stack of the call before */
    KL_INCIDENT_LONG_CALL,  /* detail: the call's kind and operation */
    KL_INCIDENT_TENSOR_PEAK,
    KL_INCIDENT_DRIVER_PEAK,
    KL_INCIDENT_PEAK_OWNER, /* of the peak before it; count: its allocations */
    KL_INCIDENT_LAST_CALL,  /* opens the list; the stack is the latest that any call had */
};

/* Incidents of one operation, device and stack are one record: the first, or the longest. */
enum kl_incident_field {
    KL_INCIDENT_COUNT,
    KL_INCIDENT_STEP, /* optimizer steps before it */
    KL_INCIDENT_BYTES,
    KL_INCIDENT_DETAIL,
    KL_INCIDENT_LIVE_BYTES,     /* at an OOM */
    KL_INCIDENT_RESERVED_BYTES, /* at an OOM; of a tensor peak, the most at any time */
    KL_INCIDENT_FIELDS,
};

#endif
