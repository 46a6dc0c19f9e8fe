// Multiplies by a diagonal matrix with Tpetra, inside a Kokkos region of its own, and prints the norm.
#include <Tpetra_Core.hpp>
#include <Tpetra_CrsMatrix.hpp>
#include <cstdio>

int main(int argc, char **argv) {
    Tpetra::ScopeGuard guard(&argc, &argv);
    Kokkos::Profiling::pushRegion("whole");
    auto map = Teuchos::rcp(new Tpetra::Map<>(100, 0, Tpetra::getDefaultComm()));
    Tpetra::CrsMatrix<> matrix(map, 1);
    for (auto row = map->getMinGlobalIndex(); row <= map->getMaxGlobalIndex(); row++)
        matrix.insertGlobalValues(row, Teuchos::tuple(row), Teuchos::tuple(2.0));
    matrix.fillComplete();
    Tpetra::Vector<> x(map), y(map);
    x.putScalar(1);
    matrix.apply(x, y);
    Tpetra::Vector<> copy(map);
    copy.doImport(y, Tpetra::Import<>(map, map), Tpetra::INSERT);
    std::printf("%g\n", copy.norm1());
    Kokkos::Profiling::markEvent("done");
    Kokkos::Profiling::popRegion();
}
