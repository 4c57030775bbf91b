/* The process of a pod's sandbox. kubeadm's upgrade check runs `pause -v`, and waits for it to end. */
#include <signal.h>
#include <unistd.h>
int main(int argc, char **argv) {
    signal(SIGTERM, _exit);
    while (argc == 1) pause();
}
