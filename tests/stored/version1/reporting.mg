param notes = true  # Whether the last report brings new columns, which are not numbers.

report(step = 1, loss = 0.5)
report(step = 2, loss = 1.0 / 3.0)
if notes { report(step = 3, best = true, note = "a, \"b\"") }
