print f"{1}"  # error: with no f before it
