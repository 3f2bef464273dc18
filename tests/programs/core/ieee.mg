param one = 1.0
let zero = [[0.0]] * one
let nan = zero / zero
print -zero                                           # => [[-0.0]]
print -zero + 0                                       # => [[0.0]]
print -zero - 0                                       # => [[-0.0]]
print 1 / zero * 0                                    # => [[NaN]]
print nan - nan                                       # => [[NaN]]
print relu(nan)                                       # => [[NaN]]
print row_max(concat(([[1]], nan, [[2]]), axis = 1))  # => [[NaN]]
print col_max(concat((nan, [[2]])))                   # => [[NaN]]
print (maximum(nan, 1), maximum(1, nan))              # => [[[NaN]], [[NaN]]]
print ge(nan, nan)                                    # => [[0.0]]
print exp(zero - 1e9)                                 # => [[0.0]]
print log(zero)                                       # => [[-Infinity]]
print (one + 1e-9) * (one - 1e-9) - 1                 # => 0.0
print 49 * one / 49 == 1                              # => true
print [[-0]]                                          # => [[-0.0]]
