param n = 4
var total = 0
for i in range(n) { for j in range(i) { total += j } }
print total  # => 4
for i in range(10, 0, -n) { total = total * 100 + i }
print total  # => 4100602
for i in range(n, 0) { print "never" }
while false { print "never" }
var x = 27
var steps = 0
while x != 1 {
  if x % 2 == 0 { x = x // 2 } else { x = 3 * x + 1 }
  steps += 1
}
print steps  # => 111
var limit = 3
for i in range(limit) { limit += 1 }
print limit  # => 6
for item in (1, [2.0]) { print item }
# => 1
# => [2.0]
