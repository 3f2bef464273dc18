#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "first.h"
#include "second.h"

static bool says(mg_first_context *context, const char *words) {
    return strstr(mg_first_message(context), words);
}

/* Exact buffers from the heap let valgrind see any access past their ends. */
static void *multiply(void *threads) {
    mg_first_context *context = mg_first_create();
    assert(mg_first_set_threads(context, *(int *)threads) == MG_OK);
    for (int64_t n = 0; n < 100; n = 3 * n + 1) {
        int64_t k = 2 * n + 1, m = n + 3, extents[6];
        size_t bytes;
        assert(mg_first_select_sizes(context, n, k, m, &bytes, extents) == MG_OK);
        assert(extents[4] == n && extents[5] == m);
        double *a = malloc(n * k * 8), *b = malloc(k * m * 8), *c = malloc(n * m * 8);
        char *workspace = malloc(bytes + 1);
        for (int64_t i = 0; i < n * k; i++) a[i] = i / k;
        for (int64_t i = 0; i < k * m; i++) b[i] = i % m;
        assert(mg_first_select(context, n, k, m, a, b, c, workspace + 1, bytes) == MG_OK);
        for (int64_t i = 0; i < n * m; i++) assert(c[i] == k * (i / m) * (i % m));
        assert(mg_first_select(context, n, k, m, a, b, c, workspace, bytes - 1) == MG_BAD_ARGUMENT);
        free(a), free(b), free(c), free(workspace);
    }
    mg_first_destroy(context);
    return NULL;
}

static void params_and_state(mg_first_context *context) {
    double x[3] = {1, 2, 3}, y[3], first[6], again[6];
    assert(mg_first_create_(context, x, y, NULL, 0) == MG_OK && y[2] == 5);
    assert(mg_first_set_param(context, "scale", "10") == MG_OK);
    assert(mg_first_create_(context, x, y, NULL, 0) == MG_OK && y[2] == 13);
    assert(mg_first_index(context, 3, x, 1, y, NULL, 0) == MG_OK && y[0] == 20);
    assert(mg_first_slope(context, 3, x, y, NULL, 0) == MG_OK && y[2] == 6);

    int64_t extent;
    assert(mg_first_noise_sizes(context, 3, NULL, &extent) == MG_OK && extent == 6);
    assert(mg_first_noise(context, 3, first, NULL, 0) == MG_OK);
    assert(mg_first_noise(context, 3, again, NULL, 0) == MG_OK && again[0] != first[0]);
    mg_first_context *other = mg_first_create();
    assert(mg_first_noise(other, 3, again, NULL, 0) == MG_OK && again[5] == first[5]);
    mg_first_destroy(other);

    bool on = true, seen = false;
    mg_first_total_w w = {.layers = {x, x + 1}, .on = &on};
    mg_first_total_result result = {.sum = y, .on = &seen};
    assert(mg_first_total(context, &w, &result, NULL, 0) == MG_OK && y[1] == 5 && seen);
    assert(mg_first_total(context, NULL, &result, NULL, 0) == MG_BAD_ARGUMENT);
}

static void failures(mg_first_context *context) {
    double x[6] = {0}, y[6];
    assert(mg_first_index(context, 3, x, 3, y, NULL, 0) == MG_CHECK_FAILED);
    assert(says(context, "first.mg:6: error:"));
    assert(mg_first_double(context, 2, 3, x, x, y, NULL, 0) == MG_CHECK_FAILED);
    assert(says(context, "mg.add: operand shapes differ at runtime in dimension 0"));
    assert(mg_first_positive(context, -1, NULL, 0) == MG_CHECK_FAILED);
    assert(says(context, "error: \"%s\" */ \\ -1"));
    assert(mg_first_noise(context, -1, y, NULL, 0) == MG_CHECK_FAILED);
    assert(mg_first_slope(context, -1, x, y, NULL, 0) == MG_BAD_ARGUMENT);
    assert(mg_first_slope(context, INT64_MAX, x, y, NULL, 0) == MG_BAD_ARGUMENT);
    assert(mg_first_slope(context, 3, NULL, y, NULL, 0) == MG_BAD_ARGUMENT);
    assert(mg_first_slope(context, 3, x, x + 2, NULL, 0) == MG_BAD_ARGUMENT);
    assert(says(context, "result overlaps x"));
    assert(mg_first_slope(NULL, 3, x, y, NULL, 0) == MG_BAD_ARGUMENT);
    assert(mg_first_set_param(context, "scael", "1") == MG_BAD_ARGUMENT &&
           says(context, "'scale'"));
    assert(mg_first_set_threads(context, 0) == MG_BAD_ARGUMENT);
    assert(mg_first_positive(context, 1, NULL, 0) == MG_OK && !*mg_first_message(context));
}

int main(void) {
    pthread_t threads[2];
    int counts[2] = {1, 2};
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, multiply, &counts[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);

    mg_first_context *context = mg_first_create();
    params_and_state(context);
    failures(context);
    mg_first_destroy(context);

    mg_second_context *second = mg_second_create();
    float a[4] = {1, 2, 3, 4}, b[4];
    assert(mg_second_select(second, a, b, NULL, 0) == MG_OK && b[3] == -4);
    mg_second_destroy(second);
    return 0;
}
