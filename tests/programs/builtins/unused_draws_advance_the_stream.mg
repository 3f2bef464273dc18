let unused = uniform(2)
let second = uniform(2)
seed(0)
print any(uniform(2) == second)  # => false
