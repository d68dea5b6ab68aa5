"""What older files and pickles hold, lifted to the present format. No other code knows of them."""

from typing import Any

Content = dict[str, Any]


def lifted(content: Content, kind: str, version: int) -> Content:
    """Bring the JSON of a "model" or "checkpoint" from its version to the present one."""
    if version < 3:  # version 2 only added keys, and not all of its writers knew all of them
        content = _model_to_3(content) if kind == "model" else _checkpoint_to_3(content)
        content = {"linear": None} | content | {"schema": _schema_to_3(content["schema"])}
    return content


def _model_to_3(model: Content) -> Content:
    plan = {"working_rows": None, "disk_bytes_per_worker": 0} | model["memory_plan"]
    model = {"calibration_factor": None, "usual": [], "class_weights": []} | model
    return model | {"memory_plan": plan, "is_split_at_random": False, "fingerprint": ""}


def _checkpoint_to_3(checkpoint: Content) -> Content:
    later_parts = "categories or labels", "text_features"
    unchecked = [part for part in later_parts if part not in checkpoint["identity"]]
    return checkpoint | {"unchecked": unchecked}


def _schema_to_3(schema: Content) -> Content:
    columns = list(map(_column_to_3, schema["columns"]))
    # It shows that training saw a frame only if the columns' numbers are not their positions.
    is_moved = any(column["name"] != str(position) for position, column in enumerate(columns))
    added = {"is_numbered": is_moved and not schema["is_named"], "formats": {}}
    return added | schema | {"columns": columns}


def _column_to_3(column: Content) -> Content:
    added: Content = {
        "origin": 0.0,
        "categories": None,
        "ranks": None,
        "calendar_parts": [],
        "is_open": "ranks" in column,
        "has_rounded_names": "categories" in column and column["family"] != "text",
        "width": 0,
    }
    return added | column
