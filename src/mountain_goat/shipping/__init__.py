"""Executables and libraries that need no Python.

Generated code is self-contained already: Python only fills a frame and serves requests. So what
is shipped is that code as one object, a runtime in C (`runtime/c/`), and tables that describe
each request.
"""
