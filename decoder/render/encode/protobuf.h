/* Writes protocol buffers: the three wire types that Perfetto's and pprof's formats need. */
#ifndef KL_RENDER_ENCODE_PROTOBUF_H
#define KL_RENDER_ENCODE_PROTOBUF_H

#include <stdint.h>

#include "decoder/base/memory.h"

/* A zeroed one is empty. */
typedef KL_LIST(uint8_t) kl_message;

/* Bare, as Thrift has them too. */
void kl_put_varint(kl_message *message, uint64_t value);
void kl_put_bytes(kl_message *message, const void *bytes, size_t count);

void kl_pb_number(kl_message *message, unsigned field, uint64_t value);
void kl_pb_fixed(kl_message *message, unsigned field, uint64_t value);
void kl_pb_double(kl_message *message, unsigned field, double value);
void kl_pb_text(kl_message *message, unsigned field, const char *text); /* made valid UTF-8 */

/* A message within this one. What the first returns is for the second. */
size_t kl_pb_open(kl_message *message, unsigned field);
void kl_pb_close(kl_message *message, size_t start);

#endif
