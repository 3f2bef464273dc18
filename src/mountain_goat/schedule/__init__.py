"""From the `mg` dialect to a plan: which kernels run, in what order, on what memory.

All that it knows of the machine is in `machines.py`.
`planning.py` gives the order of the stages.
"""
