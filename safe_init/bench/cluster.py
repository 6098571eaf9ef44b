"""Sending joblib's work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from safe_init.errors import BadData


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Within this context, joblib runs its work on the cluster whose scheduler has this address."""
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('A cluster needs Dask. In a clone, run: pip install ".[dask]"') from error

    with Client(address) as client, parallel_config(backend="dask", n_jobs=-1) as config:
        backend = config["backend"]
        jobs = backend.effective_n_jobs(-1)  # Waits a while for the first worker, and raises without one.
        # SB3 seeds torch's and NumPy's global generators, which the threads of a worker share.
        if any(threads > 1 for threads in client.nthreads().values()):
            raise BadData("Runs on one worker would share random numbers. Start workers with --nthreads 1.")
        # Told of one job, joblib would run everything in this process instead.
        backend.effective_n_jobs = lambda _: max(jobs, 2)
        yield
