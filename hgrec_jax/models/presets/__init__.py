"""Beside each paper's equations: its own training, ours, and its ablations."""
