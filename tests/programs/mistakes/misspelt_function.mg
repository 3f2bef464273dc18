print tranpose(ones(2, 2))  # error: did you mean 'transpose'?
