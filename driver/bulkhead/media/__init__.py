"""Memory (tmpfs) and Disk (image, loop device, file system) behind one small interface."""
