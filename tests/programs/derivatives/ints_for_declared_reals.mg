def cost(p: (w: tensor[n], b: tensor)) = sum(p.w * p.w) + 3 * p.b
let slope = grad(cost)((w = int([1, 2]), b = 0))
print slope.w  # => [2.0, 4.0]
print slope.b  # => 3.0
