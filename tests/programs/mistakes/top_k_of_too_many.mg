print top_k([1.0, 2.0], 3)  # error: slice bound 3 is out of range for a size of 2
