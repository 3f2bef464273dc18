def both(var a, var b) { b += 1 }
var r = (t = (ones(1), ones(1)))
both(var r.t, var r.t[-1])  # error: might overlap
