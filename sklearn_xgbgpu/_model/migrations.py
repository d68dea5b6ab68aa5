"""What older files and pickles hold, lifted to the present format. No other code knows of them."""

from typing import Any

import numpy as np

from .._trees.document import Document

Content = dict[str, Any]


def lifted(content: Content, kind: str, version: int) -> Content:
    """Bring the JSON of a "model" or "checkpoint" from its version to the present one."""
    if version < 3:  # version 2 only added keys, and not all of its writers knew all of them
        content = _model_to_3(content) if kind == "model" else _checkpoint_to_3(content)
        content["schema"] = _schema_to_3(content["schema"])
        content["linear"] = _linear_to_3(content["linear"]) if content.get("linear") else None
        content["params"] = _params_to_3(content["params"], content["strategy"])
    return content


def lift_leaves(document: Document) -> None:
    """Join the leaves of a compact file of version 2, which has their bytes in planes."""
    for tree in document.trees:
        if isinstance(planes := tree["leaf_weights"], list):
            folded = sum(plane.astype(np.int64) << 8 * at for at, plane in enumerate(planes))
            counts = np.asarray((folded >> 1) ^ -(folded & 1))  # the lowest bit is the sign
            tree["leaf_weights"] = (counts / document.root["steps_per_unit"]).astype(np.float32)


def _model_to_3(model: Content) -> Content:
    plan = {"working_rows": None, "disk_bytes_per_worker": 0} | model["memory_plan"]
    model = {"calibration_factor": None, "usual": [], "class_weights": []} | model
    return model | {"memory_plan": plan, "is_split_at_random": False, "fingerprint": ""}


def _checkpoint_to_3(checkpoint: Content) -> Content:
    later_parts = "categories or labels", "text_features"
    unchecked = [part for part in later_parts if part not in checkpoint["identity"]]
    return checkpoint | {
        "unchecked": [*unchecked, "the earlier model", "the rows' weight"],
        "groups_rows": False,
        "has_seen_rows": True,
    }


def _linear_to_3(linear: Content) -> Content:
    terms = [
        term | {"tokeniser": 1} if term["kind"] == "text" else term for term in linear["terms"]
    ]
    return linear | {"terms": terms, "budget": linear["sample"][0]}


def _params_to_3(params: Content, strategy: str) -> Content:
    """A key that was absent switched its part off, and what adapted was shown as a number."""
    if strategy != "shared":
        return {"max_leaves": 0} | params
    added = {"max_leaves": 0, "lookup_leaves": 0, "lambda_per_error": 0, "working_rows": None}
    lifted: Content = added | {"unrelated": [], "markers": []} | params
    if "lambda_per_error" in params and "noisy_lambda" not in params:  # there it was a cap too
        lifted["reg_lambda"] = "auto"
    if "max_leaves" in params and params["max_depth"] == 16:
        lifted["max_depth"] = "auto"
    return lifted


def _schema_to_3(schema: Content) -> Content:
    columns = list(map(_column_to_3, schema["columns"]))
    # It shows that training saw a frame only if the columns' numbers are not their positions.
    is_moved = any(column["name"] != str(position) for position, column in enumerate(columns))
    added = {"is_numbered": is_moved and not schema["is_named"], "formats": {}}
    return added | schema | {"columns": columns}


def _column_to_3(column: Content) -> Content:
    added: Content = {
        "origin": 0.0,
        "calendar_parts": [],
        "is_open": "ranks" in column,
        "has_rounded_names": "categories" in column and column["family"] != "text",
    }
    if column.get("width") or column["family"] is None:
        kind = "vector" if column.get("width") else "ignored"
    elif "categories" in column:
        kind = "ranked_category" if "ranks" in column else "category"
    else:
        kind = "date" if column["family"].startswith("a date") else "number"
    return added | column | {"kind": kind}
