print "loss {los}"  # error: los
