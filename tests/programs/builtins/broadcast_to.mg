print broadcast_to([1.0, 2.0], 2, 2)        # => [[1.0, 2.0], [1.0, 2.0]]
print broadcast_to([[1], [2]] > 1, (2, 2))  # => [[false, false], [true, true]]
param n = 3
print broadcast_to(arange(n), 1, 3)  # => [[0, 1, 2]]
print broadcast_to(arange(n), 4)     # stops: sizes 3 and 4 differ
