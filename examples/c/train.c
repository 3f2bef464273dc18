/* Teach the network of network.mg the sine function, from C.
 *
 *   mgc lib examples/c/network.mg -o build
 *   cc -Ibuild examples/c/train.c build/network.o -lm -pthread -o build/train && build/train
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

enum { HIDDEN = 16, POINTS = 64, STEPS = 4000 };

typedef struct {
    double first[HIDDEN], first_bias[HIDDEN], second[HIDDEN], second_bias[1];
} Weights;

/* The library's structs only point at memory, which stays ours. */
static mg_network_step_net view(Weights *w) {
    return (mg_network_step_net){{w->first, w->first_bias}, {w->second, w->second_bias}};
}

static void check(mg_network_context *context, mg_status status) {
    if (status == MG_OK) return;
    fprintf(stderr, "%s\n", mg_network_message(context));
    exit(1);
}

int main(void) {
    double x[POINTS], y[POINTS];
    for (int i = 0; i < POINTS; i++) {
        x[i] = 6.0 * i / (POINTS - 1) - 3;
        y[i] = sin(x[i]);
    }

    mg_network_context *context = mg_network_create();
    check(context, mg_network_set_param(context, "rate", "0.05"));

    /* With a workspace of our own, a step allocates nothing. */
    size_t bytes;
    check(context, mg_network_step_sizes(context, POINTS, &bytes, NULL));
    void *workspace = malloc(bytes);

    /* A result may not overlap an argument, so two sets of weights take turns. */
    Weights weights[2];
    mg_network_step_net nets[2] = {view(&weights[0]), view(&weights[1])};
    check(context, mg_network_start(context, &nets[0], NULL, 0));
    for (int step = 0; step < STEPS; step++) {
        double loss;
        check(context, mg_network_step(context, POINTS, &nets[step % 2], x, y,
                                       &nets[(step + 1) % 2], &loss, workspace, bytes));
        if (step % 1000 == 0) printf("step %4d  loss %.5f\n", step, loss);
    }

    double angle = 1, sine;
    check(context, mg_network_predict(context, 1, &nets[STEPS % 2], &angle, &sine, NULL, 0));
    printf("sin(1) is about %.1f\n", sine);

    free(workspace);
    mg_network_destroy(context);
    return 0;
}
