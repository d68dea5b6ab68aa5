"""`xgbgpu export`."""

from typing import Any

import click

from sklearn_xgbgpu_connectors.urls import shown

from .._estimator import load_model
from .._model import storage
from .files import Files
from .shell import Outcome


def run(model: str, output: str, storage_options: dict[str, Any] | None) -> Outcome:
    if not output.lower().endswith(".onnx"):
        raise click.UsageError(f"--output must end in .onnx, but is {shown(output)}.")
    Files({"storage_options": storage_options}).check_output(output, [model])
    exported = load_model(model, storage_options=storage_options).to_onnx()
    data = exported.SerializeToString()
    storage.write_atomically(output, data, storage_options)
    inputs = {each.name: each.doc_string for each in exported.graph.input}
    outputs = [each.name for each in exported.graph.output]
    lines = [f"Wrote {shown(output)}, which gives {' and '.join(outputs)}."]
    lines.append(f"{exported.doc_string} It takes:")
    lines += [f"  {name}: {form}" for name, form in inputs.items()]
    return Outcome({"inputs": inputs, "outputs": outputs, "n_bytes": len(data)}, lines)
