# Everything that can be printed. "Quotes", 100%s, \n and */ stay text.
param name = "a \"b\" %s %n \\ */ ??/ é"
param count = 3
param twice = 2 * count
param rate = 0.5
param loud = false

let reals = [0.0, -0.0, 1.5, -1e-5, 1e16, 123456789.125, 5e-324, 0.1, 1e-4, inf, -inf] * (2 * rate)
let whole = arange(count) * 1000 - 1
print reals
print reals * 0
print 2.0 ** (tensor(arange(200)) * 10 - 1004)
print exp(normal(300) * 30)
print reshape(arange(12), 2, 3, 2)
print zeros(count, 0)
print (flags = whole > 0, rest = (name, twice, (loud = loud, rate = rate)))
print "%s %d \\ */ \"{name}\" {whole} {whole:5d} {whole:<+06} {whole:07} {whole: d} {whole:.1f}"
print "{reals:.3f} {reals:+012.2e} {reals:<9} {reals:>08.1%} {reals:.0} {reals * 0:+5g}"
let goat = bytes("🐐")
write "{text(arange(256))}{text(bytes(name))}{text(goat)}\n"
print name == "x"
report(step = count, loss = rate, name = name, loud = loud)
print sum(zeros(count, count, count) + reshape(cumsum(ones(count * count * count)), count, count, -1))
assert count < 5, "too many: {count} %s */ {name}"
