"""`kubectl bulkhead top`: who holds each node's disk, and how fast that grows. It needs no driver.

`survey` asks the nodes, `readings` turns their answers into figures and rates, `ranking` chooses what to list, and
`output` prints it.
"""
