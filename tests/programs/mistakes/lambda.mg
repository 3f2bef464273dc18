let f = lambda x: x  # error: there is no lambda
