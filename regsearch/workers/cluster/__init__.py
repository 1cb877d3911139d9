"""Workers on the machines of a Dask cluster. Importing any module here imports Dask."""
