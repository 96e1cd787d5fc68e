/* A thin layer over yajl's generator. A NULL key is for the top level and for arrays' members. */
#ifndef KL_RENDER_JSON_JSON_H
#define KL_RENDER_JSON_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "decoder/model/stacks/sites.h"

yajl_gen kl_json_open(FILE *out, bool indented);

void kl_json_begin_object(yajl_gen json, const char *key);
void kl_json_begin_array(yajl_gen json, const char *key);
void kl_json_null(yajl_gen json, const char *key);
void kl_json_text(yajl_gen json, const char *key, const char *text); /* null for NULL */
void kl_json_number(yajl_gen json, const char *key, double number);  /* null for NAN */
void kl_json_count(yajl_gen json, const char *key, uint64_t count);
void kl_json_flag(yajl_gen json, const char *key, bool flag);

void kl_json_place(yajl_gen json, const char *key, const struct kl_place *place);
void kl_json_site(yajl_gen json, const char *key, const struct kl_site *site);

#endif
