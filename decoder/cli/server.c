#include "decoder/cli/server.h"

#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "decoder/cli/cli.h"

enum {
    BACKLOG = 128,
    MAX_PORT = 65535,
    MAX_CLIENTS = 128, /* the oldest makes way for another */
    REQUEST_BYTES = 8192,
};

struct client {
    int fd;
    size_t done; /* of the request, and then of the reply */
    char request[REQUEST_BYTES];
    char *reply; /* NULL until the request is whole */
    size_t reply_bytes;
};

struct kl_server {
    int listener;
    size_t count;
    struct client *client[MAX_CLIENTS]; /* the oldest first */
};

static int bind_to(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void announce(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getsockname(fd, (struct sockaddr *)&address, &length);
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    fprintf(stderr,
            address.ss_family == AF_INET6 ? "Metrics are at http://[%s]:%s/metrics\n"
                                          : "Metrics are at http://%s:%s/metrics\n",
            host, port);
}

static int open_listener(const char *where)
{
    const char *colon = strrchr(where, ':');
    const char *port = colon ? colon + 1 : where;
    char host[NI_MAXHOST] = "127.0.0.1";
    struct addrinfo *address = NULL;
    int brackets = *where == '[';
    if (colon && colon > where + brackets)
        snprintf(host, sizeof host, "%.*s", (int)(colon - where) - 2 * brackets, where + brackets);
    if (!*port || port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > MAX_PORT ||
        getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address) != 0) {
        kl_complain("--listen takes a port, or an address and a port such as 0.0.0.0:9464; not %s",
                    where);
        return -1;
    }
    int fd = bind_to(address);
    if (fd < 0)
        kl_complain("cannot listen at %s (%s); give another port or address", where,
                    strerror(errno));
    else
        announce(fd);
    freeaddrinfo(address);
    return fd;
}

struct kl_server *kl_listen(const char *where)
{
    int listener = open_listener(where);
    if (listener < 0)
        return NULL;
    struct kl_server *server = kl_new(1, sizeof *server);
    server->listener = listener;
    return server;
}

static void drop_client(struct kl_server *server, size_t index)
{
    close(server->client[index]->fd);
    free(server->client[index]->reply);
    free(server->client[index]);
    for (server->count--; index < server->count; index++)
        server->client[index] = server->client[index + 1];
}

static void accept_client(struct kl_server *server)
{
    int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (server->count == MAX_CLIENTS || (fd < 0 && errno == EMFILE && server->count))
        drop_client(server, 0);
    if (fd < 0)
        return;
    struct client *client = server->client[server->count++] = kl_new(1, sizeof *client);
    client->fd = fd;
}

static void make_reply(struct client *client, const char *text, size_t length)
{
    bool is_found = strncmp(client->request, "GET /metrics ", 13) == 0 ||
                    strncmp(client->request, "GET /metrics?", 13) == 0;
    text = is_found ? text : "Only GET /metrics is served.\n";
    length = is_found ? length : strlen(text);
    int bytes = asprintf(&client->reply,
                         "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                         "Content-Length: %zu\r\nConnection: close\r\n\r\n%.*s",
                         is_found ? "200 OK" : "404 Not Found", length, (int)length, text);
    if (bytes < 0)
        kl_out_of_memory();
    client->reply_bytes = (size_t)bytes;
    client->done = 0;
}

/* False once there is no more to do. */
static bool advance(struct client *client, const char *text, size_t length)
{
    ssize_t count = client->reply ? send(client->fd, client->reply + client->done,
                                         client->reply_bytes - client->done, MSG_NOSIGNAL)
                                  : recv(client->fd, client->request + client->done,
                                         REQUEST_BYTES - 1 - client->done, 0);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    client->done += (size_t)count;
    if (!client->reply && strstr(client->request, "\r\n\r\n"))
        make_reply(client, text, length);
    return !client->reply || client->done < client->reply_bytes;
}

void kl_serve(struct kl_server *server, const char *text, size_t length, double seconds)
{
    for (double deadline = kl_seconds_now() + seconds;
         (seconds = deadline - kl_seconds_now()) > 0;) {
        struct pollfd watched[1 + MAX_CLIENTS] = {{server ? server->listener : -1, POLLIN, 0}};
        size_t count = server ? server->count : 0;
        for (size_t index = 0; index < count; index++)
            watched[1 + index] = (struct pollfd){
                server->client[index]->fd, server->client[index]->reply ? POLLOUT : POLLIN, 0};
        if (poll(watched, 1 + count, (int)ceil(1000 * seconds)) <= 0 || !server)
            continue;
        while (count--) {
            if (watched[1 + count].revents && !advance(server->client[count], text, length))
                drop_client(server, count);
        }
        if (watched->revents)
            accept_client(server);
    }
}

void kl_server_close(struct kl_server *server)
{
    if (!server)
        return;
    while (server->count)
        drop_client(server, 0);
    close(server->listener);
    free(server);
}
