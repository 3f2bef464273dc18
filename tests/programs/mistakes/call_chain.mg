def inner(x) = x @ x     # error: inner dimensions differ
def outer(x) = inner(x)  # note: in this call of inner
print outer(ones(2, 3))  # note: in this call of outer
