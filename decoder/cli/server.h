/* Serves one page of text at /metrics, to several clients side by side. */
#ifndef KL_CLI_SERVER_H
#define KL_CLI_SERVER_H

#include <stddef.h>

struct kl_server;

/* PORT, which is on loopback, or ADDRESS:PORT. Says where it listens; or complains, and is NULL. */
struct kl_server *kl_listen(const char *where);

/* Answers until the time is up. With no server it only waits. */
void kl_serve(struct kl_server *server, const char *text, size_t length, double seconds);

void kl_server_close(struct kl_server *server); /* takes NULL */

#endif
