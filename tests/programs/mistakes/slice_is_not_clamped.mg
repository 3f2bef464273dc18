print ones(3)[:9]  # error: 9
# says: 3
