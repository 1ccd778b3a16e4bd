"""The preload module of each worker of the local cluster."""

import multiprocessing
import signal

from workflow.execution.cluster.dask_logging import SILENT_LEVEL, get_dask_loggers

if multiprocessing.parent_process() is not None:
    # The driver handles SIGINT, and reports each error once and without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for dask_logger in get_dask_loggers():
        dask_logger.setLevel(SILENT_LEVEL)
