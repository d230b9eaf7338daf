"""What the driver remembers across restarts: a directory and a record for each volume, and an index of them."""
