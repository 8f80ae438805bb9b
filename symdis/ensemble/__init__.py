"""The cluster ensemble, which selects the number of clusters and the partition. `selection` is its entry point."""
