"""The node's extended resource, `<driver name>/disk`, which lets the scheduler count inline Disk volumes.

`offer` works the figure out, and `advertiser` writes it to the Node's status.
"""
