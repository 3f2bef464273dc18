print size(zeros(2, 3), -1)                         # => 3
print reshape(arange(4), -1, 2)                     # => [[0, 1], [2, 3]]
print concat((ones(1, 1), zeros(1, 2)), axis = -1)  # => [[1.0, 0.0, 0.0]]
print stack((arange(2), arange(2) + 2))             # => [[0, 1], [2, 3]]
print stack((arange(2), arange(2) + 2), axis = 1)   # => [[0, 2], [1, 3]]
print concat((arange(1), [0.5]))                    # => [0.0, 0.5]
print full(2.5, 1, 2)                               # => [[2.5, 2.5]]
print one_hot([2, 0], 3)                            # => [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
