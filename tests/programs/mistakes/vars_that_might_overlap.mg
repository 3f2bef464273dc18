def exchange(var a, var b) { a, b = b, a }
var x = ones(4)
for i in range(4) {
  exchange(var x[i], var x[2])  # error: might overlap an earlier var argument
}
