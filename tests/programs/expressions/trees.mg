let t = (a = [1.0, 2.0], b = (3.0, [[4.0]]))
print t * 2 - t                                # => {"a": [1.0, 2.0], "b": [3.0, [[4.0]]]}
print (x = 1.0, y = 2.0) - (y = 1.0, x = 5.0)  # => {"x": -4.0, "y": 1.0}
print sqrt((4.0, (k = 9.0)))                   # => [2.0, {"k": 3.0}]
print maximum(t, 2.5).a                        # => [2.5, 2.5]
let first, second = t.b
print (first, len(leaves(t)), len(t.b), t.b[-1])  # => [3.0, 3, 2, [[4.0]]]
def total(x, y) = sum(x + y)
print map(total, t, t)                               # => {"a": 6.0, "b": [6.0, 8.0]}
print map(sum, t)                                    # => {"a": 3.0, "b": [3.0, 4.0]}
print (i * i for i in range(1, 4))                   # => [1, 4, 9]
print (a * b for a, b in zip((1, 2), (3, 4)))        # => [3, 8]
print ((i + j for j in range(i)) for i in range(3))  # => [[], [1], [2, 3]]
let pair = (10, 20)
for i, item in enumerate(pair) { print pair[1 - i] - item }
# => 10
# => -10
print (has(t, "a"), has(t, "z"), rank(t.a))  # => [true, false, 1]
if has(t, "z") { print t.z }
print (1.0,)  # => [1.0]
