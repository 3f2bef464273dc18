print vmap((a, b) => a + b)(ones(2), ones(3))  # error: differ in size: 2 and 3
