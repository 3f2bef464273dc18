"""Running compiled code: loading it, giving it memory and threads, and serving its requests.

Nothing here imports the compiler, so a cached program starts without it.
"""
