# Writes each format that `save` has.
param to = "f64"

let reals = [[0.1, -2.5, 1e-30], [1.0 / 3.0, 3e30, -0.0]]
let ints = int([[1, -2, 3], [0, 255, -70000]])
let bools = reals > 0
let tree = (reals = reals, layers = (ints, (mask = bools, rate = 0.25)), step = 9007199254740993)

save("{to}/tree.safetensors", tree)
save("{to}/tree.npz", tree)
save("{to}/reals.safetensors", reals)
save("{to}/reals.npz", reals)
save("{to}/reals.npy", reals)
save("{to}/ints.npy", ints)
save("{to}/bools.npy", bools)
save("{to}/reals.csv", reals)
save("{to}/ints.csv", ints)
save("{to}/bools.csv", bools)
