# A product, a norm and a reduction each take the leading axes in which they are next read.
param scale = 1.0
let x, w = reshape(arange(12) * scale, 6, 2), [[1.0, 0, 1], [0, 1, 1]]
let y = x @ w + [1.0, 2, 3]
print (reshape(y, 2, 3, 3) * 2)[1, 2]  # => [22.0, 26.0, 48.0]
let centred = 3 * y - sum(y, axis = 1, keep = true)
print (reshape(centred, 3, 2, 3) + [[10.0], [20]][none])[2]  # => [[-3.0, 3.0, 30.0], [5.0, 11.0, 44.0]]
print reshape(sum(x, axis = 1), 2, 3) + 1                    # => [[2.0, 6.0, 10.0], [14.0, 18.0, 22.0]]
