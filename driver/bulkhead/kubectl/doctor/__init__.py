"""`kubectl bulkhead doctor`: what is wrong with the installation or with one pod, and what to do. It changes nothing.

A check is a function that yields findings. It reads the cluster through `facts`, so that each thing is read once, and
a check that lacks a right is skipped alone.
"""
