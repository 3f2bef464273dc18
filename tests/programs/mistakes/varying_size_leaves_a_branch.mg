let x = uniform(4)
let n = argmax(x)
print x[:n] if x[0] > 0 else x[n:]  # error: cannot leave the branch
