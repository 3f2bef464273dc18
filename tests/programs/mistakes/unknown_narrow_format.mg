print narrow(ones(2, 32), "Q8_0")  # error: cannot narrow to 'Q8_0'
# says: q8_0
