"""Polars' queries. In a forked child they would wait for ever for the threads of the parent."""

import os
import sys
from typing import Any

from . import engine_internals

_threads = {"at_fork": False, "are_lost": False}

if sys.platform == "linux":
    os.register_at_fork(
        before=lambda: _threads.update(at_fork=engine_internals.has_polars_threads()),
        after_in_child=lambda: _threads.update(are_lost=any(_threads.values())),
    )


def collected(query: Any, name: str) -> Any:
    if _threads["are_lost"]:
        raise RuntimeError(
            f"{name} is a Polars LazyFrame, which would never finish here: this process was forked "
            "from one that had used Polars. Collect it before the fork, or start the process with "
            "'spawn'."
        )
    return query.collect()
