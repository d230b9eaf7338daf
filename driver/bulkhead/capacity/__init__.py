"""The node's disk and memory, shared between reserved volumes, thin ones and everything else on the node.

`owner.Capacity` alone keeps the accounts. It gives them out as a `room.Room`, and admits volumes by the pure checks in
`admission`. `thin_limiter` keeps each thin volume within the room, by the pure functions in `thin_rules`.
"""
