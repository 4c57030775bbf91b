/* latency SERVER COUNT NAME: A queries, one at a time, each from a new socket as libc sends them.
 * Prints the median and the 99th percentile in microseconds, and how many got no address within 5 s. */
#include <arpa/inet.h>
#include <poll.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static long microseconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}
static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(int argc, char **argv) {
    int count = argc == 4 ? atoi(argv[2]) : 0, failed = 0;
    if (count < 1) return fputs("usage: latency SERVER COUNT NAME\n", stderr), 2;
    struct sockaddr_in to = {AF_INET, htons(53), {inet_addr(argv[1])}};
    int *took = calloc(count, sizeof *took);
    unsigned char query[512], reply[1500];
    for (int i = 0; i < count; i++) {
        int length = res_mkquery(ns_o_query, argv[3], ns_c_in, ns_t_a, 0, 0, 0, query, sizeof query);
        struct pollfd fd = {socket(AF_INET, SOCK_DGRAM, 0), POLLIN};
        connect(fd.fd, (void *)&to, sizeof to);
        long start = microseconds();
        send(fd.fd, query, length, 0);
        poll(&fd, 1, 5000);
        length = recv(fd.fd, reply, sizeof reply, MSG_DONTWAIT);
        took[i] = microseconds() - start;
        failed += length < 12 || reply[3] & 15 || !reply[7];
        close(fd.fd);
    }
    qsort(took, count, sizeof *took, ascending);
    printf("%d %d %d\n", took[count / 2], took[count * 99L / 100], failed);
}
