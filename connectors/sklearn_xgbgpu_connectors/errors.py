"""The exceptions and warnings of both packages. Each subclasses the built-in one of its kind.

A message puts backticks around the arguments that it names, such as `n_jobs` or `device='cpu'`,
and the command spells those as its flags.
"""

import importlib
import sys
import warnings
from typing import Any

_PACKAGES = ("sklearn_xgbgpu", "sklearn_xgbgpu_connectors")
# They call the packages on a user's behalf: as decorators, or from a Pipeline.
_CALLERS = ("contextlib", "sklearn")


class ArgumentError(ValueError):
    """An argument has a value that cannot be used, alone or together with another."""


class DataError(ValueError):
    """The rows cannot be read, trained on or predicted for as they are."""


class ModelFileError(ValueError):
    """A model file or checkpoint is damaged, too new, or of another fit."""


class MemoryPlanError(MemoryError):
    """A fit needs more memory than its workers have."""


class WorkerLostError(RuntimeError):
    """A worker process died, and the fit could not go on without it."""


class XGBGPUWarning(UserWarning):
    """The category of all warnings of this package."""


class DriftWarning(XGBGPUWarning):
    """A column that matters has far more unseen or missing values than the fit saw."""


def imported(module: str, needed_by: str, extra: str) -> Any:
    """Import an optional library, or name the extra that has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        raise ImportError(f"{needed_by} needs {library}. Install the `{extra}` extra.") from error


def warn(message: str, category: type[Warning] = XGBGPUWarning) -> None:
    """Warn at the line of the user's program that led here."""
    frame = sys._getframe()
    while frame.f_back and _is_library(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    # With no registry, Python does not hide a warning that this line has had before.
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in (*_PACKAGES, *_CALLERS)
