/* A program with no Python in it: otelprof run -- build/examples/standalone */
#include <otelprof.h>
#include <stdio.h>

int main(void) {
    double root = 1000;
    otelprof_begin("solve");
    for (int step = 0; root * root - 2 > 1e-12; step++) {
        otelprof_begin("step");
        otelprof_set_int("step", step);
        root = (root + 2 / root) / 2;
        otelprof_counter("residual", root * root - 2);
        otelprof_end();
    }
    otelprof_end();
    printf("%f\n", root);
    return 0;
}
