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

#define PATIENCE_SECONDS 1.0 /* with one client, which the others wait for */

enum {
    BACKLOG = 16,
    MAX_PORT = 65535,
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

int kl_listen(const char *where)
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

static bool is_ready(int fd, short events, double deadline)
{
    double seconds = deadline - kl_seconds_now();
    return seconds > 0 && poll(&(struct pollfd){fd, events, 0}, 1, (int)ceil(1000 * seconds)) > 0;
}

static void send_all(int client, const char *bytes, size_t count, double deadline)
{
    for (size_t done = 0; done < count && is_ready(client, POLLOUT, deadline);) {
        ssize_t sent = send(client, bytes + done, count - done, MSG_NOSIGNAL);
        if (sent <= 0)
            return;
        done += (size_t)sent;
    }
}

static void answer(int client, const char *text, size_t length)
{
    char request[8192] = "";
    char head[256];
    double deadline = kl_seconds_now() + PATIENCE_SECONDS;
    for (size_t count = 0; !strstr(request, "\r\n\r\n");) {
        ssize_t more = is_ready(client, POLLIN, deadline)
                           ? recv(client, request + count, sizeof request - 1 - count, 0)
                           : 0;
        if (more <= 0)
            return;
        count += (size_t)more;
    }
    bool is_found =
        strncmp(request, "GET /metrics ", 13) == 0 || strncmp(request, "GET /metrics?", 13) == 0;
    text = is_found ? text : "Only GET /metrics is served.\n";
    length = is_found ? length : strlen(text);
    snprintf(head, sizeof head,
             "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
             "Content-Length: %zu\r\nConnection: close\r\n\r\n",
             is_found ? "200 OK" : "404 Not Found", length);
    deadline = kl_seconds_now() + PATIENCE_SECONDS;
    send_all(client, head, strlen(head), deadline);
    send_all(client, text, length, deadline);
}

void kl_serve(int listener, const char *text, size_t length, double seconds)
{
    for (double deadline = kl_seconds_now() + seconds; kl_seconds_now() < deadline;) {
        int client = is_ready(listener, POLLIN, deadline)
                         ? accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                         : -1;
        if (client < 0)
            continue;
        answer(client, text, length);
        close(client);
    }
}
