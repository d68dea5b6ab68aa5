"""Frames, arrays and streams: in memory, or on Dask, Ray, Spark or Modin."""
