# Writes what version 2 added to `save`: GGUF, JSON and narrow tensors.
precision f32

let w = reshape(arange(64) * 37 % 64 - 32, 2, 32) / 7
let halves = (bf16 = narrow(w, "bf16"), f16 = narrow(w, "f16"))
save("narrow.safetensors", halves)
save("narrow.gguf", (halves = halves, q8_0 = narrow(w, "q8_0"), q4_0 = narrow(w, "q4_0"), f32 = w,
                     ids = arange(3)))
save("tree.json", (name = "caf\"é", sizes = (2, 3), rate = 0.1, tied = true, bias = none,
                   w = w[0, :2] > 0))
