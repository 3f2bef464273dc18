continue  # error: continue is outside any loop
