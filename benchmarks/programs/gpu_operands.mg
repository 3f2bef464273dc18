# Operands that contestants/torch_gpu_kernels.py makes too, so that results can be compared.

def _spread(count, salt) {
  let prime = 1000003
  let i = (arange(count) + salt * 100003) % prime
  return (i * i % prime * i % prime / prime - 0.5) * 12 ** 0.5
}

def operand(shape, salt) {
  var count = 1
  for side in shape { count *= side }
  return narrow(reshape(_spread(count, salt), shape), "bf16")
}

# The root mean square, and a signed sum that depends on where each element is. That is about 1.
def fingerprint(x) {
  let flat = reshape(x, -1)
  let squares = sum(flat * flat)
  return sqrt(squares / size(flat, 0)), sum(flat * _spread(size(flat, 0), 7)) / sqrt(squares)
}
