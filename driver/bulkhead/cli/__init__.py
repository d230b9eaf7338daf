"""The commands, one module each.

`options` turns flags and variables into one typed `Settings`, and a command wires the other packages together from it.
"""
