"""The node's disk and memory, shared between reserved volumes, thin ones and everything else on the node.

`accounts.Capacity` alone keeps the accounts. It gives them out as a `room.Room`, and admits volumes by the pure checks
in `admission`. `thin_limiter` keeps each thin volume within the room, by the pure functions in `thin_rules` and
`reuse`. `thin_upkeep` gives it real blocks for what it was promised.

The words for a volume's bytes:

    charge      what it takes from the budget, which the scheduler and quota count too; a thin volume has none
    footprint   what it needs of the disk while it is empty; for a reserved volume, its whole image
    occupied    what its image takes of the disk now
    owed        what it was promised or has accepted data for, and what still shows as free on the disk
    taken       occupied and owed together
"""
