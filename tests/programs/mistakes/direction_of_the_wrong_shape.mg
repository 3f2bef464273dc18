print jvp(x => x, ones(2), ones(3))  # error: a direction must be like the point
