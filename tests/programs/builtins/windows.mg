let x = [1, 2, 3, 4, 5, 6, 7]
print windows(x, 3, step = 2)                            # => [[1.0, 2.0, 3.0], [3.0, 4.0, 5.0], [5.0, 6.0, 7.0]]
print windows(x, 2, step = 3, dilation = 2)              # => [[1.0, 3.0], [4.0, 6.0]]
print windows([[1, 2], [3, 4], [5, 6]], 2, axis = 0)[1]  # => [[3.0, 5.0], [4.0, 6.0]]
print windows(x, 1)[:2]                                  # => [[1.0], [2.0]]
def squares(y) = sum(windows(y, 3) ** 2)
print grad(squares)(ones(5))  # => [2.0, 4.0, 6.0, 4.0, 2.0]
def slopes(y) = sum(grad(squares)(y))
print grad(slopes)(ones(4))  # => [2.0, 4.0, 4.0, 2.0]
for t in range(2, 4) { print sum(windows(x[:t], 2), axis = -1) }
# => [3.0]
# => [3.0, 5.0]

print pad([1, 2], 1, 2, value = 9)                          # => [9.0, 1.0, 2.0, 9.0, 9.0]
print pad(int([[1, 2]]), 1, 0, axis = 0)                    # => [[0, 0], [1, 2]]
print pad([1, 2] > 1, 0, 1)                                 # => [false, true, false]
for t in range(2, 0, -1) { print size(windows(x[:t], 2)) }  # stops: spans 2 does not fit in a size of 1
# => 2
