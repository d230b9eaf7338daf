"""Threads, locks and time limits, with no knowledge of volumes.

A system call on a failing disk can hang for ever and cannot be interrupted. So nothing here makes one caller wait
without limit for another: a lock refuses, a throttle's turn runs out, and a hung thread is left behind.

The driver takes its locks in this order:

1. The volume's lock, which never waits. A gate's comes before those of its emptyDirs.
2. A place in a throttle, to format or to check a Disk volume.
3. The capacity's lock for the medium, held only to count and to resize the set-aside file.
4. A thin volume's shared lock for upkeep. An unmount waits for a sync or trim that holds it.
5. A thin volume's lock on its limit. Reading an XFS volume waits briefly for it, and then gives the last reading.
6. Short locks inside one object, such as the loop pool's, under which no other is taken.

Reading usage takes none of the first four, so stats, scrapes and eviction go on while a call hangs.
"""
