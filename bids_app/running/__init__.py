"""Running tasks: the limits of the machine, local and Dask workers, progress and logs."""
