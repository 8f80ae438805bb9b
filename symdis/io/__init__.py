"""Read tables from files, and write their labelled copies."""
