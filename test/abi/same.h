#ifndef ABI_SAME_H
#define ABI_SAME_H

#include <stddef.h>

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define PLACE(ours, our_member, theirs, their_member) \
    SAME(offsetof(struct ours, our_member), offsetof(theirs, their_member))

#endif
