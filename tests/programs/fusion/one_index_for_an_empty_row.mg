# An index that is stretched over no elements is never checked, so it must never be followed.
param none_at_all = 0
let table = [1.0, 2.0, 3.0]
let far = (random_int(1, 2, 1) + 1) * 1000000000000

def look_up(n) {
  let ids = far + int(zeros(2, n))
  print table[ids]
  print sum(table[ids], axis = 1) + table[1:]
  print sum(table[far[0, 0] + int(zeros(n))])
  var changed = table
  changed[int(table[ids])] = zeros(2, n)
  print changed
}

look_up(none_at_all)
# => [[], []]
# => [2.0, 3.0]
# => 0.0
# => [1.0, 2.0, 3.0]
look_up(len(table[:random_int(1)]))
# => [[], []]
# => [2.0, 3.0]
# => 0.0
# => [1.0, 2.0, 3.0]
