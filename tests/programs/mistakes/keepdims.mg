print sum(ones(2), keepdims = true)  # error: keep
