"""NRI and containerd: learns of containers, and asks volumes for their layers.

Only a driver with --bound-layers loads this package.
"""
