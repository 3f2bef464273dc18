# Single operations, to be called from Python.
import nn

def softmax(x) = nn.softmax(x)
def layer_norm(x, gain, shift) = nn.layer_norm(x, gain, shift)
def add(a, b) = a + b

def plain(a, b) = a @ b
def right_transposed(a, b) = a @ transpose(b)
def left_transposed(a, b) = transpose(a) @ b

# Each product nudges the next one's operand, so that none can be hoisted or dropped.
def repeat(product, a, b, count) {
  var left = a
  var result = product(a, b)
  for i in range(count - 1) {
    left[0, 0] = a[0, 0] + 1e-30 * result[0, 0]
    result = product(left, b)
  }
  return result
}

def a_b(a, b, count) = repeat(plain, a, b, count)
def a_bt(a, b, count) = repeat(right_transposed, a, b, count)
def at_b(a, b, count) = repeat(left_transposed, a, b, count)
