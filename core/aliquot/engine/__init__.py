"""Running work: the executor, on threads or Dask, with its memory budget, progress and limits."""
