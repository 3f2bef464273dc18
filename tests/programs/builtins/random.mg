let first = uniform(3)
print any(first == uniform(3))  # => false
seed(0)
print all(first == uniform(3))  # => true
var draws = zeros(3)
for step in range(3) {
  seed(7, step)
  draws[step] = normal()
}
seed(7, 2)
print (normal() == draws[2], draws[0] == draws[1])  # => [true, false]
for step in range(3) { draws[step] = uniform() }
print draws[0] == draws[1]  # => false
let u = uniform(100, 100)
let z = normal(10000)
let k = random_int(4, 10000)
print min(u) >= 0 and max(u) < 1 and abs(mean(u) - 0.5) < 0.02  # => true
print abs(mean(z)) < 0.05 and abs(mean(z * z) - 1) < 0.07       # => true
print (min(k), max(k))                                          # => [0, 3]
