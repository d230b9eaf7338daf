"""Mount calls, loop devices and the mount table. Knows nothing of volumes."""
