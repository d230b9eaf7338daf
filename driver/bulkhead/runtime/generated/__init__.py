"""Stubs that `make proto` generates from `proto/`. Do not edit them."""
