/* The recorder's row for the CPython whose headers these are, from 3.13 on. */
#define Py_BUILD_CORE 1
#include <Python.h>

#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#include "libkernalin/stacks/python_layout.h"

#define IN_FRAME(member) offsetof(_PyInterpreterFrame, member)
#define IN_CODE(member) offsetof(PyCodeObject, member)

int main(void)
{
    PyASCIIObject string = {.state.kind = 1};
    unsigned state = 0;
    memcpy(&state, &string.state, sizeof state);
    struct kl_python_layout theirs = {
        .minor = PY_MINOR_VERSION,
        .header_growth = offsetof(PyObject, ob_type) - KL_PY_TYPE,
        .thread_frame = offsetof(PyThreadState, current_frame),
        .c_frame = KL_PY_ABSENT,
        .previous = IN_FRAME(previous),
        .code = IN_FRAME(f_executable),
        .instruction = IN_FRAME(instr_ptr),
        .owner = IN_FRAME(owner),
        .code_bytes = IN_CODE(co_code_adaptive),
        .filename = IN_CODE(co_filename),
        .name = IN_CODE(co_name),
        .first_line = IN_CODE(co_firstlineno),
        .line_table = IN_CODE(co_linetable),
        .version = IN_CODE(co_version),
        .ascii_data = sizeof(PyASCIIObject),
        .compact_data = sizeof(PyCompactUnicodeObject),
        .thread_id = offsetof(PyThreadState, thread_id),
        .thread_status = offsetof(PyThreadState, _status),
        .code_flags = IN_CODE(co_flags),
        .argument_count = IN_CODE(co_argcount),
        .locals = IN_FRAME(localsplus),
        .string_kind_bit = __builtin_ctz(state),
        .copy_index = KL_PY_ABSENT,
        .copies = KL_PY_ABSENT,
        .attachment = KL_PY_ABSENT,
    };
#ifdef Py_GIL_DISABLED
    theirs.attachment = offsetof(PyThreadState, state);
#endif
#if defined Py_GIL_DISABLED && PY_MINOR_VERSION >= 14
    theirs.copy_index = IN_FRAME(tlbc_index);
    theirs.copies = IN_CODE(co_tlbc);
#endif
    for (size_t row = 0; row < sizeof kl_python_layouts / sizeof theirs; row++) {
        if (memcmp(&kl_python_layouts[row], &theirs, sizeof theirs) == 0)
            return 0;
    }
    return 1;
}
