"""The data dir's disk, shared between reserved volumes, unreserved ones and everything else on the node.

`ledger` knows how much room there is, counting space that is promised but still shows as free. `set_aside` holds room
in advance. `allowance` keeps each unreserved volume within that room, by the pure functions in `rules`.
"""
