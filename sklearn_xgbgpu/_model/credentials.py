"""Arguments that may hold credentials: usable and copyable, but never shown or pickled.

scikit-learn prints what `get_params` gives, also inside a Pipeline and as HTML, so the values
themselves must know how to hide.
"""

import os
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.urls import (
    HIDDEN,
    LOST_IN_PICKLE,
    SecretUrl,
    has_lost_secret,
    public,
)

# What stands before the @ here is a container or a user, and the address needs it.
_ONLY_A_NAME = re.compile(r"^((?:abfss?|wasbs?|az|oci|s?ftp|ssh|smb|hdfs)://)[^/:@]*@")


class _Options(dict[str, Any]):
    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, HIDDEN))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict.fromkeys(self, HIDDEN),)

    def __deepcopy__(self, memo: Any) -> "_Options":
        return _Options(deepcopy(dict(self), memo))


def guarded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Wrap the secret values. One that is wrapped stays the same object, as `clone` demands."""
    folder, options = arguments.get("checkpoint_dir"), arguments.get("checkpoint_storage_options")
    arguments = dict(arguments)
    if isinstance(folder, str | os.PathLike) and not isinstance(folder, SecretUrl):
        url = _ONLY_A_NAME.sub(r"\1", os.fspath(folder))
        if "://" in url and public(url) != url:
            arguments["checkpoint_dir"] = SecretUrl(os.fspath(folder))
    if isinstance(options, Mapping) and not isinstance(options, _Options):
        arguments["checkpoint_storage_options"] = _Options(options)
    return arguments


def check_usable(folder: str | None, options: Any) -> None:
    """Refuse credentials that a pickle hid. The environment's could reach another account."""
    name = "checkpoint_storage_options"
    if options is not None and not isinstance(options, Mapping):
        raise ArgumentError(f"`{name}` must be a dict, not a {type(options).__name__}.")
    is_in_url = has_lost_secret(folder)
    if is_in_url or (folder is not None and HIDDEN in (options or {}).values()):
        raise ArgumentError(f"`{'checkpoint_dir' if is_in_url else name}`{LOST_IN_PICKLE}")
