import optm  # error: did you mean 'optim'?
