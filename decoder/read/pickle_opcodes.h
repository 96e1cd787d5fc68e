/* The opcodes of a pickle that build plain data, under the names that Python gives them. */
#ifndef KL_READ_PICKLE_OPCODES_H
#define KL_READ_PICKLE_OPCODES_H

// clang-format off
enum kl_opcode {
    MARK = '(', STOP = '.', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N',
    BINSTRING = 'T', SHORT_BINSTRING = 'U', BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C',
    EMPTY_LIST = ']', EMPTY_DICT = '}', EMPTY_TUPLE = ')', APPEND = 'a', APPENDS = 'e',
    BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't',
    SETITEMS = 'u', PROTO = 0x80, TUPLE1 = 0x85, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1,
    SHORT_BINUNICODE = 0x8c, BINUNICODE8, EMPTY_SET = 0x8f, ADDITEMS, MEMOIZE = 0x94, FRAME,
};
// clang-format on

#endif
