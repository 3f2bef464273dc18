print record(("a.b", "c", "a"), (1, 2, 3))  # error: paths a and a.b overlap
