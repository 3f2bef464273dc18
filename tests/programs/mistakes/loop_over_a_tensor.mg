for x in ones(2) { print x }  # error: range(size(x, 0))
