print "{1.5:q}"  # error: format
