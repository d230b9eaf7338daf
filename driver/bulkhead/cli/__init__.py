"""The commands, one module each. Only this package wires the layers together."""
