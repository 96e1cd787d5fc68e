/* Serves one page of text at /metrics, to one client at a time. */
#ifndef KL_CLI_SERVER_H
#define KL_CLI_SERVER_H

#include <stddef.h>

/* PORT, which is on loopback, or ADDRESS:PORT. Says where it listens; or complains, and is -1. */
int kl_listen(const char *where);

/* Answers until the time is up. With no listener it only waits. */
void kl_serve(int listener, const char *text, size_t length, double seconds);

#endif
