"""Docstrings are whole, and code in them and on the pages runs, unless its fence says `no-run`.

A page's blocks share one namespace and one folder. They import what they use, and may take for
granted the files and the variables that are made here.
"""

import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import fsspec
import matplotlib
import pytest
import sklearn
from clusters import s3_server
from helpers import classifier, make_arrays, make_frame
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString

import sklearn_xgbgpu
from sklearn_xgbgpu._backends.base import Backend
from sklearn_xgbgpu._planning.memory import MemoryPlan
from sklearn_xgbgpu._planning.oom import OomDiagnosis

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
# Few rows and classes, because the pages fit with the default number of rounds.
ROWS = make_frame(300, 4).rename(columns={"shop": "merchant"}).assign(year=[2023, 2024, 2025] * 100)
WITH_IDS = ROWS.assign(id=range(300))


def blocks(page):
    """Each with as many empty lines before it as put its errors on the page's own lines."""
    text = page.read_text("utf-8")
    for fence in FENCE.finditer(text):
        indent, language, code = fence.groups()
        if language.strip() in ("python", "pycon", "bash"):
            code = re.sub(rf"(?m)^{indent}", "", code)
            yield language.strip(), "\n" * text.count("\n", 0, fence.start(3)) + code


@pytest.fixture(scope="module")
def lake():
    with s3_server() as options:
        WITH_IDS.to_parquet("s3://lake/payments/0.parquet", storage_options=options)
        yield options


@pytest.fixture
def namespace(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = f"aws_access_key_id={lake['key']}\naws_secret_access_key={lake['secret']}\n"
    Path("credentials").write_text(f"[default]\n{keys}[analytics]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", lake["endpoint_url"])
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": lake["endpoint_url"]})
    matplotlib.use("agg")

    for name, rows in {"train": ROWS, "test": ROWS, "new": WITH_IDS.drop(columns="label")}.items():
        rows.to_parquet(f"{name}.parquet")
        rows.to_csv(f"{name}.csv", index=False)
    (X, y), (X_val, y_val) = make_arrays(300, 4), make_arrays(100, 4, seed=1)
    data = {"X": X, "y": y, "X_val": X_val, "y_val": y_val, "frame": WITH_IDS.copy()}
    with sklearn.config_context():
        yield {"__name__": "__main__", "model": classifier().fit(ROWS, "label"), **data}


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("page", [p for p in PAGES if any(blocks(p))], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, namespace):
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        elif language == "pycon":
            session = doctest.DocTestParser().get_doctest(code, namespace, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed
        else:
            script = f'xgbgpu() {{ "$PYTHON" -m sklearn_xgbgpu "$@"; }}; {code}'
            environment = os.environ | {"PYTHON": sys.executable}
            subprocess.run(["bash", "-euo", "pipefail", "-c", script], env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = FENCE.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def public_callables():
    """By name: the public classes and functions, and the methods that we wrote for them."""
    names = set(sklearn_xgbgpu.__all__) - {"__version__"}
    for thing in (*(getattr(sklearn_xgbgpu, name) for name in names), MemoryPlan, OomDiagnosis):
        yield thing.__name__, thing
        # A backend's methods are the seam to the fit. Users only construct one.
        if inspect.isclass(thing) and not issubclass(thing, Backend):
            for name, member in inspect.getmembers(thing):
                member = member.fget if isinstance(member, property) else member
                is_public = inspect.isroutine(member) and not name.startswith("_")
                if is_public and getattr(member, "__module__", "").startswith("sklearn_xgbgpu"):
                    yield f"{thing.__name__}.{name}", member


PUBLIC = dict(sorted(public_callables()))
MAIN = {"XGBGPUClassifier", "load_model", "open_source", "plan_memory", "diagnose_oom", "Patience"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_the_parameters_and_the_result(name):
    thing = PUBLIC[name]
    text = inspect.getdoc(thing)
    assert text
    if inspect.isclass(thing) and issubclass(thing, Exception):  # it has no signature
        return
    sections, signature = NumpyDocString(text), inspect.signature(thing)
    described = [each for entry in sections["Parameters"] for each in entry.name.split(", ")]
    assert described == [each for each in signature.parameters if each != "self"]
    assert all(entry.type and entry.desc for entry in sections["Parameters"] + sections["Returns"])
    owner, _, member = name.rpartition(".")
    if not isinstance(getattr(PUBLIC.get(owner), member, None), property):
        returns = not inspect.isclass(thing) and signature.return_annotation is not None
        assert bool(sections["Returns"]) == returns


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if name in MAIN or ">>>" in str(PUBLIC[name].__doc__)]
)
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    pyplot.close("all")
    assert attempted and not failed


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert {name for name in PUBLIC if "." not in name} <= set(listed)
