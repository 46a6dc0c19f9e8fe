// OpenMP threads, each on a track of its own, under one parent: otelprof run -- build/examples/threads
#include <otelprof.h>

#include <cstdio>

int main() {
    otelprof::ProfilingRegion region("sum");
    const otelprof_context parent = otelprof_current();
    double sum = 0;
#pragma omp parallel reduction(+ : sum)
    {
        otelprof::ProfilingRegion share("share", parent);
#pragma omp for nowait
        for (int term = 1; term <= 10000000; term++)
            sum += 1.0 / term / term;
    }
    otelprof::set_attribute("result", sum);
    std::printf("%f\n", sum);
}
