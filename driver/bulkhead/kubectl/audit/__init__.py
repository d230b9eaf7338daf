"""`kubectl bulkhead audit`: the emptyDirs of each workload, and what adoption would make of them.

`inventory` finds and judges them, `usage` measures them, `advice` turns that into warnings and commands, and `command`
prints it all. Only the list of pods is essential. Whatever else the user may not read is left out, with a note.
"""
