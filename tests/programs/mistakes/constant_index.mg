print ones(3)[7]  # error: 7
# says: 3
