/* A library that Python calls, and that calls Python back; see callback.py. */
#include <otelprof.h>

double integrate(double (*height)(double), int steps) {
    OTELPROF_SCOPE("integrate");
    otelprof_set_int("steps", steps);
    double sum = 0;
    for (int step = 0; step < steps; step++)
        sum += height((step + 0.5) / steps);
    return sum / steps;
}
