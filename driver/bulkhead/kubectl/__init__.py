"""`kubectl bulkhead`, which runs on the user's own machine. `main` reads the flags, and each command has a module.

It reaches the cluster through `client`, with the user's own login, and each node's driver through the API server's
proxy. Names, annotations and events are written by pods' authors, so all text reaches the user through `terminal`.
"""
