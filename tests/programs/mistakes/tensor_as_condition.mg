if ones(2) > 0 { print 1 }  # error: any
