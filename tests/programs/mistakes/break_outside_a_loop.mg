break  # error: loop
