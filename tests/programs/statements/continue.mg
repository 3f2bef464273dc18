var seen = 0
for i in range(6) {
  for skipped in (1, 4) {
    if i == skipped { continue }
    seen += 10
  }
  if i % 2 == 0 { continue }
  if i == 5 { break }
  seen += 1
}
print seen  # => 102

def odd_powers(x) {
  var total = 0.0
  for n in range(4) {
    if n % 2 == 0 { continue }
    total += x ** n
  }
  return total
}
print grad(odd_powers)(2.0)  # => 13.0

var continue = (() => 1)()
continue += 1
print continue  # => 2
