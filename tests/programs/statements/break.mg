param n = 3
var seen = 0
for i in range(10) {
  for j in range(10) {
    if j > i { break }
    seen += 1
  }
  if i == n {
    seen += 100
    break
  }
  seen += 1000
}
print seen  # => 3110
while true {
  seen += 1
  if seen % 7 == 0 { if seen % 2 == 0 { break } }
}
print seen  # => 3122
for item in (1, 3, 5) {
  if item == n { break }
  print item  # => 1
}
for i in range(n) {
  print i  # => 0
  break
}
