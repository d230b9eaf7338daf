"""What the driver remembers across restarts: a directory and a record for each volume, and an index of them.

`index.Store` is the way in. `files` names and writes the record's file, and `record` defines what is in it.
"""
