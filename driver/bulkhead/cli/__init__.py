"""The commands, one module each.

`options` turns flags and variables into one typed `Settings`. This package alone puts the other packages' parts
together, and only through their constructors: `serve` for the driver, with `kube_parts` for what needs the API, and
`inspection` for the commands that only look.
"""
