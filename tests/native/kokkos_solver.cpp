// A library that uses Kokkos and knows nothing of otelprof. Python loads it, and its `main` makes it a program too.
#include <Kokkos_Core.hpp>
#include <cstdlib>

namespace profiling = Kokkos::Profiling;

static Kokkos::View<double *> *kept;

extern "C" {

void initialize() { Kokkos::initialize(); }
void finalize() { Kokkos::finalize(); }
void finalize_after_python() { std::atexit(finalize); }
void push(const char *name) { profiling::pushRegion(name); }
void pop() { profiling::popRegion(); }
void release() { delete kept; }
void keep(int count) { kept = new Kokkos::View<double *>(Kokkos::ViewAllocateWithoutInitializing("kept"), count); }

int sum() {
    int total = 0;
    Kokkos::parallel_reduce("sum", 10, KOKKOS_LAMBDA(int index, int &part) { part += index; }, total);
    return total;
}

void launch(const char *name, int times) {
    while (times--)
        Kokkos::parallel_for(name, 1, KOKKOS_LAMBDA(int) {});
}

void throw_in_kernel() {
    try {
        Kokkos::parallel_for("throws", 1, KOKKOS_LAMBDA(int) { throw 1; });
    } catch (int) {
    }
}

void solve() {
    uint32_t first, second;
    profiling::createProfileSection("first", &first);
    profiling::createProfileSection("second", &second);
    profiling::pushRegion("solve");
    Kokkos::View<double *> x(Kokkos::ViewAllocateWithoutInitializing("x"), 1000);
    Kokkos::View<double *> y(Kokkos::ViewAllocateWithoutInitializing("y"), 1000);
    profiling::startSection(first);
    Kokkos::parallel_for("fill", 1000, KOKKOS_LAMBDA(int index) { x(index) = index; });
    profiling::startSection(second);
    profiling::stopSection(first);
    Kokkos::deep_copy(y, x);
    Kokkos::parallel_scan("scan", 1000, KOKKOS_LAMBDA(int index, double &part, bool) { part += y(index); });
    profiling::stopSection(second);
    sum();
    profiling::markEvent("converged");
    profiling::popRegion();
    profiling::destroyProfileSection(first);
    profiling::destroyProfileSection(second);
}
}

int main() {
    initialize();
    solve();
    finalize();
}
