"""The stages put together: whole programs through the cache, and defs as callables.

`programs` imports the compiler only when the cache misses, so this file imports nothing.
"""
