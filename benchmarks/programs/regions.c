/* The C side of the `native` benchmark: a library for ctypes, and a program that makes COUNT regions. */
#include <otelprof.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static pthread_barrier_t barrier;
static long count_each;

static void start(pthread_t *thread, void *(*work)(void *), void *argument) {
    if (pthread_create(thread, NULL, work, argument)) {
        fputs("cannot start a thread; raise `ulimit -u`\n", stderr);
        exit(1);
    }
}

void clock_reads(long count) {
    struct timespec begin, end;
    while (count--) {
        clock_gettime(CLOCK_MONOTONIC, &begin);
        clock_gettime(CLOCK_MONOTONIC, &end);
    }
}

void regions(long count) {
    while (count--) {
        otelprof_begin("step");
        otelprof_end();
    }
}

static void *record_names(void *unused) {
    char name[32];
    for (long index = 0; index < count_each; index++) {
        snprintf(name, sizeof name, "step %ld", index);
        otelprof_begin(name);
        otelprof_end();
    }
    return unused;
}

static void *record_names_and_stay(void *unused) {
    record_names(unused);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

/* Calls `look` when every thread has recorded each name, and none has ended. */
void many_threads(long count, long names, void (*look)(void)) {
    pthread_t threads[count];
    count_each = names;
    pthread_barrier_init(&barrier, NULL, count + 1);
    for (long index = 0; index < count; index++)
        start(&threads[index], record_names_and_stay, NULL);
    pthread_barrier_wait(&barrier);
    look();
    pthread_barrier_wait(&barrier);
    for (long index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    pthread_barrier_destroy(&barrier);
}

/* One after another, with one region each. */
void short_threads(long count) {
    pthread_t thread;
    count_each = 1;
    while (count--) {
        start(&thread, record_names, NULL);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv) {
    regions(argc > 1 ? atol(argv[1]) : 0);
    return 0;
}
