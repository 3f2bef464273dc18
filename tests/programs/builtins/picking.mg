print top_k([1.0, 7.0, 3.0, 7.0], 3)   # => [[7.0, 7.0, 3.0], [1, 3, 2]]
print top_k(int([[1, 2], [4, 3]]), 1)  # => [[[2], [4]], [[1], [0]]]
print top_k([1.0, inf - inf], 1)[1]    # => [1]
print top_k([1.0], 0)                  # => [[], []]
def best(x) = sum(top_k(x, 2)[0])
print grad(best)([1.0, 5.0, 3.0])  # => [0.0, 1.0, 1.0]

# A long row with many ties, against a plain sort.
param k = 7
let long = tensor(random_int(200, 2, 2011))
print all(top_k(long, k)[1] == argsort(-long)[:, :k])  # => true

print add_at(zeros(3), int([0, 2, 0]), [1.0, 2.0, 4.0])  # => [5.0, 0.0, 2.0]
print add_at(int(zeros(2, 2)), [1, 1], 1)                # => [[0, 0], [2, 2]]
# large: it sorts long rows
