# In a tree, only the matrices that fit are narrowed. A block of q4_0 has 16 levels.
let row = (arange(32) - 16) / 16
let tree = narrow((fits = stack((row, 2 * row)), odd = ones(2, 3) / 3, gain = row, step = 1), "q4_0")
print tree.fits[1, :4]      # => [-2.0, -1.75, -1.75, -1.5]
print tree.fits[:, 31]      # => [0.875, 1.75]
print tree.gain[1]          # => -0.9375
print 3 * tree.odd[0, 0]    # => 1.0
print tree.fits @ ones(32)  # => [-0.125, -0.25]

save("tree.gguf", (w = tree.fits, half = narrow(tree.odd, "f16")))
save("tree.safetensors", (w = tree.fits, half = narrow(tree.odd, "bf16")))
let first, second = load("tree.gguf"), load("tree.safetensors")
print all(first.w == tree.fits) and all(second.w == tree.fits)  # => true
print [first.half[0, 0], second.half[0, 0]]                     # => [0.333251953125, 0.333984375]
