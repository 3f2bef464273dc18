let base = (width = 4, depth = 2)
print (...base, depth = 3, name = "x")        # => {"width": 4, "depth": 3, "name": "x"}
print (...base, ...(width = 5))               # => {"width": 5, "depth": 2}
print (0, ...(1.5, 2.5), ...range(2), ...())  # => [0, 1.5, 2.5, 0, 1]
def area(a, b, scale = 1) = a * b * scale
print area(...(2, 3), scale = 10) + area(7, ...(1,))  # => 67

let settings = (rope = (scaling = none, theta = 10), layers = ((size = 3),))
print (get(settings, "rope.theta", 0), get(settings, "rope.scaling.factor", 1))  # => [10, 1]
print (get(settings, "layers.0.size", 0), get(settings, "layers.1.size", -1))    # => [3, -1]
print (get(none, "a", 2), get(settings, "rope.theta.deeper", 4))                 # => [2, 4]

def longer(x, y) = concat((x, y))
print fold(longer, [1.0], ([2.0, 3.0], [4.0]))        # => [1.0, 2.0, 3.0, 4.0]
print fold((total, i) => 2 * total + i, 0, range(4))  # => 11
print (depth = 9, more = 1, ...base)                  # => {"depth": 2, "more": 1, "width": 4}
