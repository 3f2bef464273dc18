/* For test_sharing.py. A table takes 40 MB, so resident memory tells how many there are. */

#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "m.h"

static long tables(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    assert(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE) / 40000000;
}

static double first(mg_m_context *context) {
    double value = 0;
    return mg_m_at(context, 0, &value, NULL, 0) == MG_OK ? value : -1;
}

static double with(const char *name, const char *value, long expected_tables) {
    mg_m_context *context = mg_m_create();
    assert(mg_m_set_param(context, name, value) == MG_OK);
    double found = first(context);
    assert(tables() == expected_tables);
    mg_m_destroy(context);
    return found;
}

static void put(const char *path, char byte) {
    FILE *file = fopen(path, "w");
    fputc(byte, file);
    fclose(file);
}

static void *start(void *context) {
    assert(first(context) == 2);
    return NULL;
}

int main(void) {
    enum { COUNT = 6 };
    mg_m_context *contexts[COUNT];
    pthread_t threads[COUNT];
    alarm(100);
    for (int i = 0; i < COUNT; i++)
        assert(!pthread_create(&threads[i], NULL, start, contexts[i] = mg_m_create()));

    /* Most likely a thread is computing the table, which the child will never see finished. */
    usleep(3000);
    int status = 0;
    if (!fork()) alarm(100), _exit(first(mg_m_create()) != 2);
    assert(wait(&status) > 0 && !status);

    for (int i = 0; i < COUNT; i++) pthread_join(threads[i], NULL);
    assert(tables() == 1);
    assert(with("scale", "1", 1) == 2 && with("count", "5e6", 1) == 2);
    assert(with("scale", "3", 2) == 4 && with("path", "missing", 1) == -1);

    /* A new context sees the files as they are, and an old one as they were. */
    put("bonus", 0);
    assert(with("scale", "1", 2) == 102);
    unlink("bonus");
    put("data.bin", 7);
    assert(with("scale", "1", 2) == 8 && first(contexts[0]) == 2);

    assert(mg_m_set_param(contexts[0], "scale", "2") == MG_OK && first(contexts[0]) == 9);
    for (int i = 0; i < COUNT - 1; i++) mg_m_destroy(contexts[i]);
    assert(tables() == 1 && first(contexts[COUNT - 1]) == 2);
    mg_m_destroy(contexts[COUNT - 1]);
    return (int)tables();
}
