"""Print how many bytes a second can be read from memory. Arguments: BYTES THREADS"""

import sys
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

ROW = 1 << 16
"""Long rows make long streams, which memory serves fastest."""


def main() -> None:
    size, threads = map(int, sys.argv[1:])
    matrix = np.ones((size // (4 * ROW), ROW), np.float32)
    shares = np.array_split(matrix.view(np.int32).ravel(), threads)
    with ThreadPoolExecutor(threads) as pool:
        # One stream for each thread, or the several that OpenBLAS reads: whichever is faster.
        readers = [lambda: list(pool.map(np.max, shares)), lambda: matrix @ matrix[0]]
        seconds = min(min(timeit.repeat(read, number=1, repeat=50)) for read in readers)
    print(matrix.nbytes / seconds)


if __name__ == "__main__":
    main()
