print "hello  # error: string
