"""Tests that change the whole machine, or need what only the guests have. They use the node tests' fixtures."""

from tests.node.conftest import api, launcher, make_driver, private_mounts  # noqa: F401
