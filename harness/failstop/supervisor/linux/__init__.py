"""Wrappers of Linux interfaces: /proc, cgroups, namespaces and system calls."""
