const wide = false
if wide { print ones(2) + ones(3) } else { print "narrow" }  # => "narrow"
def flat(x) {
  if rank(x) == 1 { return x }
  return x[:, 0]
}
print (flat([1.0]), flat([[2.0]]))           # => [[1.0], [2.0]]
print size(ones(2) if wide else ones(3), 0)  # => 3
