if true { print 1 } elif false { print 2 }  # error: write else if
