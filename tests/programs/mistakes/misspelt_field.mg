print (gain = 1.0).gian  # error: did you mean 'gain'?
