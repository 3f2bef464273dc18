print ones(3, 1) - ones(3)  # error: none
