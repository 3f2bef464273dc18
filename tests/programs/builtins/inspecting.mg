param n = 2
print (kind(x) for x in (1.5, 1, [1, 2], n > 0))                           # => ["real", "int", "real", "bool"]
print (kind(x) for x in ((1,), (a = 1), "", none))                         # => ["tuple", "record", "string", "none"]
print (kind(exp), kind(range(3)))                                          # => ["function", "other"]
print describe(int(zeros(2, 3)))                                           # => "an int[2, 3]"
print (known_true(2 > 1), known_true(1 > 2), known_true(n > 0))            # => [true, false, false]
print unflatten((a = 0, b = (none, 0)), (7, 8, [9.0]))                     # => {"a": 7, "b": [8, [9.0]]}
print paths((a = 0, b = (1, (c = 2))))                                     # => ["a", "b.0", "b.1.c"]
print record(("b.1.c", "a", "b.0"), (2, (0, 0), 1))                        # => {"b": [1, {"c": 2}], "a": [0, 0]}
print (max(zeros(0), initial = -inf), min(arange(3, n + 3), initial = 1))  # => [-Infinity, 1]
print max([[1, 5], [0, 2]], axis = 1, initial = 3)                         # => [5.0, 3.0]
require_like((b = n, a = ones(n)), (a = zeros(2), b = 0), "these are alike")
require(n > 2, "{n} is too few", help = "ask for more")  # stops: 2 is too few
# says: ask for more
