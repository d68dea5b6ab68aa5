"""Which XGBoost is installed."""

import re

import xgboost

from sklearn_xgbgpu_connectors.errors import warn

# Major and minor.
VERSION = tuple(map(int, re.findall(r"\d+", xgboost.__version__)[:2]))
_NEWEST_TESTED = (3, 5)


def warn_if_untested() -> None:
    if VERSION > _NEWEST_TESTED:
        tested = ".".join(map(str, _NEWEST_TESTED))
        warn(
            f"sklearn_xgbgpu was tested with XGBoost up to {tested}, and this is "
            f"{xgboost.__version__}. Its defaults and memory plan may not suit it. Upgrade "
            f"sklearn_xgbgpu, or install 'xgboost=={tested}.*'."
        )
