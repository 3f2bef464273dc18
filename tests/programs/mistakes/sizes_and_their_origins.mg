let a = ones(2, 3)  # note:
let b = ones(2, 4)  # note:
print a + b         # error: cannot add shapes 2x3 and 2x4: dimensions 3 and 4 differ and neither is 1
