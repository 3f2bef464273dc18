"""From the `mg` dialect to a plan: which kernels run, in what order, on what memory.

Nothing here knows the machine, but for the size of its cache.
`planning.py` gives the order of the stages.
"""
