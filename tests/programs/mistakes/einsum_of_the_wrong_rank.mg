print einsum("ijk", ones(2, 2))  # error: 'ijk' does not fit
