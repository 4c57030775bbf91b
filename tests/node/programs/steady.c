/* steady SERVER QPS SECONDS NAME [FIRST_PORT]: A queries at an even rate, each from a new socket as libc sends
 * them, never retried. A leading "*" in NAME becomes a unique label, which defeats caches.
 * FIRST_PORT makes source ports count up from there, so that none meets a stale conntrack entry.
 * TERM ends the sending early.
 * Prints a line for each second with a failure, then totals. Lost = no NOERROR within 5 s.
 * The gap is the longest time from one answer to the next. */
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
enum { SLOTS = 1000, SECONDS = 3600 };
static struct pollfd fds[SLOTS];
static double sent_at[SLOTS];
static struct tally { int ok, slow, rcode, icmp, timeout; } by_second[SECONDS], all;
static volatile sig_atomic_t is_stopping;
static void stop(int signal) { is_stopping = 1; }
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static int build(unsigned char *out, const char *pattern, long n) {
    char name[256];
    if (*pattern == '*') snprintf(name, sizeof name, "q%lx-%ld%s", (long)time(0), n, pattern + 1);
    else snprintf(name, sizeof name, "%s", pattern);
    memcpy(out, (unsigned char[12]){n >> 8, n, 1, 0, 0, 1}, 12);
    int at = 12;
    for (char *label = strtok(name, "."); label; label = strtok(0, ".")) {
        out[at++] = strlen(label);
        at += sprintf((char *)out + at, "%s", label);
    }
    memcpy(out + at, "\0\0\1\0\1", 5);
    return at + 5;
}
int main(int argc, char **argv) {
    if (argc < 5 || atoi(argv[3]) >= SECONDS) return fputs("usage: steady SERVER QPS SECONDS NAME [FIRST_PORT]\n", stderr), 2;
    struct sockaddr_in to = {AF_INET, htons(53), {inet_addr(argv[1])}};
    long qps = atoi(argv[2]), total = qps * atoi(argv[3]), sent = 0, pending = 0;
    unsigned char packet[1500];
    for (int i = 0; i < SLOTS; i++) fds[i].fd = -1;
    double start = now(), worst = 0, answered_at = 0, gap = 0;
    signal(SIGTERM, stop);
    while (sent < total || pending) {
        if (is_stopping) total = sent;
        for (int i = 0; i < SLOTS && sent < total && sent < (now() - start) * qps; i++) {
            if (fds[i].fd >= 0) continue;
            fds[i] = (struct pollfd){socket(AF_INET, SOCK_DGRAM, 0), POLLIN};
            if (argc > 5) bind(fds[i].fd, (void *)&(struct sockaddr_in){AF_INET, htons(atoi(argv[5]) + sent)}, sizeof to);
            connect(fds[i].fd, (void *)&to, sizeof to);
            send(fds[i].fd, packet, build(packet, argv[4], sent++), 0);
            sent_at[i] = now(), pending++;
        }
        poll(fds, SLOTS, 4);
        for (int i = 0; i < SLOTS; i++) {
            if (fds[i].fd < 0) continue;
            double took = now() - sent_at[i];
            struct tally *t = &by_second[(int)(sent_at[i] - start) % SECONDS];
            if (!fds[i].revents && took < 5) continue;
            if (!fds[i].revents) t->timeout++, all.timeout++;
            else if (recv(fds[i].fd, packet, sizeof packet, MSG_DONTWAIT) < 12) t->icmp++, all.icmp++;
            else if (packet[3] & 15) t->rcode++, all.rcode++;
            else {
                t->ok++, all.ok++;
                if (took > 1) t->slow++, all.slow++;
                if (took > worst) worst = took;
                if (answered_at && now() - answered_at > gap) gap = now() - answered_at;
                answered_at = now();
            }
            close(fds[i].fd), fds[i].fd = -1, pending--;
        }
    }
    for (int s = 0; s < SECONDS; s++) {
        struct tally t = by_second[s];
        if (t.slow + t.rcode + t.icmp + t.timeout)
            printf("  t=%d ok=%d slow=%d bad-rcode=%d icmp=%d timeout=%d\n", s, t.ok, t.slow, t.rcode, t.icmp, t.timeout);
    }
    printf("%s @%s: sent=%ld lost=%ld (bad-rcode=%d icmp=%d timeout=%d) over-1s=%d worst=%.0fms gap=%.0fms\n", argv[4], argv[1],
           sent, sent - all.ok, all.rcode, all.icmp, all.timeout, all.slow, worst * 1000, gap * 1000);
    return sent != all.ok;
}
