print vmap((a, b) => a + b)(ones(2), 1.0)  # error: has no axis
