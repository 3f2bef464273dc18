param a = 2
const b = a * 2  # error: constant
