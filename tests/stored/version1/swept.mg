# Each run leaves a file. While `stall` exists the third never ends, so the sweep can be stopped.
import scaling
param seed = 0

var spins = 0
while seed == 3 and exists("stall") { spins += 1 }
save("ran{seed}.npy", seed)
report(score = scaling.scaled(seed), even = seed % 2 == 0)
