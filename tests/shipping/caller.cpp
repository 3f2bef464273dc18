#include <cassert>
#include <thread>

#include "first.h"
#include "second.h"

template <typename Call> static bool is_refused(Call call) {
    try {
        call();
    } catch (const std::invalid_argument &) {
        return true;
    }
    return false;
}

static void multiply() {
    for (std::size_t n = 1; n < 20; n += 6) {
        mg::Matrix a(n, 2, std::vector<double>(2 * n, 3)), b(2, 2, {1, 2, 3, 4});
        mg::Matrix c = mg::halve(mg::double_(mg::lib_first::select(a, b), a));
        assert(c.rows == n && c.cols == 2 && c(n - 1, 1) == 10.5);
    }
}

int main() {
    std::thread other(multiply);
    multiply();
    other.join();

    const mg::Matrix square(2, 2, {1, 2, 3, 4}), row(1, 2, {1, 2});
    assert(mg::select(square)(1, 0) == -3);
    assert(is_refused([&] { mg::select(row); }));
    assert(is_refused([&] { mg::select(square, row); }));
    assert(is_refused([&] { mg::double_(square, row); }));
    assert(is_refused([] { mg::Matrix(2, 2, {1, 2, 3}); }));
}
