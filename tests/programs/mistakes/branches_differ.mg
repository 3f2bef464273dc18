param c = true
print ones(2) if c else ones(3)  # error: 3
