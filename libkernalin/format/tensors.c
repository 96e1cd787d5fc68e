#include "libkernalin/format/tensors.h"

static const struct kl_type_traits types[KL_SCALAR_TYPES] = {
    {"uint8", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex32", 4},
    {"complex64", 8},
    {"complex128", 16},
    {"bool", 1},
    [15] = {"bfloat16", 2},
    [23] = {"float8_e5m2", 1},
    {"float8_e4m3fn", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e4m3fnuz", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    [44] = {"float8_e8m0fnu", 1},
    {"float4_e2m1fn_x2", 1},
};

struct kl_type_traits kl_traits_of_type(unsigned type)
{
    return type < KL_SCALAR_TYPES ? types[type] : (struct kl_type_traits){0};
}
