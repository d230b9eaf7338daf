"""Threads, locks and time limits, with no knowledge of volumes.

A system call on a failing disk can hang for ever and cannot be interrupted. So nothing here makes one caller wait
without limit for another: a lock refuses, a throttle's turn runs out, and a hung thread is left behind.
"""
