def loss(x) = x * x
def checkpoint(value) = value + 1
def finish(loss) = checkpoint(loss)
let loss = loss(3)
print finish(loss)  # => 10
