"""No password, signature or storage option reaches what is printed, logged or stored."""

import copy
import pickle

import fsspec
import pytest
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem
from helpers import classifier, make_frame
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklearn_xgbgpu import DaskBackend, RayBackend, load_model, open_source
from sklearn_xgbgpu._cli import main
from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.urls import public

FRAME = make_frame(200, n_classes=3)
SECRET = "hush4821"
PLACES = [
    f"me:{SECRET}@host/{{}}",
    f"me:ab/{SECRET}'+@host/{{}}",
    f":{SECRET}@{SECRET}@host/{{}}",
    f"host/{{}}?v=1&sig=a%2F{SECRET}",
]


class Tattling(fsspec.AbstractFileSystem):
    """Its errors quote all that it knows, in the error behind the error too."""

    protocol = "tattling"

    def _fail(self, path, *_, **__):
        try:
            raise ConnectionError(f"GET tattling://{path} with {self.storage_options}")
        except ConnectionError as error:
            raise RuntimeError(f"no way to {path}") from error

    ls = info = _open = cat_file = makedirs = rm_file = _fail


class Locked(MemoryFileSystem):
    protocol = "locked"

    def __init__(self, token=None):
        if token != SECRET:
            raise PermissionError("wrong token")
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("locked://"))


@pytest.fixture(autouse=True)
def _file_systems(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    for kind in (Tattling, Locked):
        fsspec.register_implementation(kind.protocol, kind, clobber=True)
    yield
    MemoryFileSystem.store.clear()


@pytest.fixture(scope="module")
def model():
    return classifier(n_estimators=1).fit(FRAME, "label")


def all_that_is_said(error):
    behind = (each for each in (error.__cause__, error.__context__) if each)
    return f"{error} {error!r}" + "".join(map(all_that_is_said, behind))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://key:a/b+c@bucket/rows", "s3://bucket/rows"),
        ("https://token@host:8080/rows.csv?abc#d", "https://host:8080/rows.csv"),
        ("simplecache::ftp://me:pass@host/rows", "simplecache::ftp://host/rows"),
        ("/me:pass@host/rows", "/host/rows"),
        *((url, url) for url in ("http://host:80/a@b", "s3://lake/k=?/a=1", "C:/me@work/a-?.csv")),
    ],
)
def test_what_is_shown_of_a_url(url, expected):
    assert public(url) == expected


@pytest.mark.parametrize("place", PLACES)
def test_errors_of_a_store(model, place):
    url, options = f"tattling://{place.format('thing')}", {"auth": {"token": "also-" + SECRET}}
    for call in (
        lambda: open_source(url, storage_options=options),
        lambda: load_model(url, storage_options=options),
        lambda: model.save_model(url, storage_options=options),
        lambda: classifier(checkpoint_dir=url, checkpoint_storage_options=options).fit(FRAME, "b"),
    ):
        with pytest.raises(OSError, match="host/thing") as caught:
            call()
        assert SECRET not in all_that_is_said(caught.value)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_files_that_are_read_and_then_vanish(place, name, caplog):
    url, form = f"memory://{place.format(name)}", name.partition(".")[2]
    with fsspec.filesystem("memory").open(url, "wb") as file:
        getattr(FRAME, f"to_{form}")(file, index=False)
    source = open_source(url, file_format=form)
    with caplog.at_level("DEBUG", "sklearn_xgbgpu"):
        model = classifier(n_estimators=1).fit(source, "label")
    MemoryFileSystem.store.clear()
    with pytest.raises(OSError, match=name) as caught:
        model.predict(source)
    said = [source, source.partitions, caplog.text, pickle.dumps(model)]
    assert SECRET not in repr(said) + all_that_is_said(caught.value)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"checkpoint_dir": f"memory://{place.format('fit')}"} for place in PLACES),
        {"checkpoint_dir": "locked://fit", "checkpoint_storage_options": {"token": SECRET}},
    ],
)
def test_the_credentials_of_checkpoints_work_but_never_show(arguments):
    model = copy.deepcopy(clone(classifier(n_estimators=2, **arguments)))
    assert arguments.items() <= model.get_params().items()
    model.fit(FRAME, "label").save_model("memory://model.ubj")
    files = [file.getvalue() for file in MemoryFileSystem.store.values()]
    assert len(files) == 2
    for each in (model, make_pipeline(model), classifier().set_params(**arguments)):
        with config_context(print_changed_only=False):
            said = [each, each.get_params(), each._repr_html_(), pickle.dumps(each), files]
            assert SECRET not in repr(said)

    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.score(FRAME, "label") == model.score(FRAME, "label")
    with pytest.raises(ValueError, match=f"{[*arguments][-1]}` lost its credentials"):
        loaded.fit(FRAME, "label")
    resumed = loaded.set_params(**arguments, n_estimators=3).fit(FRAME, "label")
    assert resumed.history_["seconds"][0] == model.history_["seconds"][0]


@pytest.mark.parametrize("url", ["abfs://container@account.example/fit", "/tmp/a?b=1", "s3://b/f"])
def test_an_address_without_a_secret_is_pickled_whole(url):
    assert pickle.loads(pickle.dumps(classifier(checkpoint_dir=url))).checkpoint_dir == url


@pytest.mark.parametrize(
    "arguments",
    [{"checkpoint_storage_options": SECRET}, {"checkpoint_dir": [f"s3://me:{SECRET}@b"]}],
)
def test_arguments_of_the_wrong_type(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}` must be") as caught:
        classifier(**arguments).fit(FRAME, "label")
    assert SECRET not in all_that_is_said(caught.value)


@pytest.mark.parametrize(
    "address",
    [f"tcp://me:{SECRET}@127.0.0.1:1", f"me:{SECRET}@127.0.0.1:1", f"ws://127.0.0.1?key={SECRET}"],
)
@pytest.mark.parametrize(
    ("kind", "entry"), [(DaskBackend, "distributed.Client.__init__"), (RayBackend, "ray.init")]
)
def test_the_address_of_a_backend(kind, entry, address, monkeypatch):
    def refuse(*given, **_):
        assert given[-1] == address
        raise ConnectionError(f"no way to {given[-1]}")

    monkeypatch.setattr(entry, refuse)
    monkeypatch.setattr(engines, "has_ray_session", lambda: False)
    monkeypatch.setattr("distributed.Client.__del__", lambda _: None)
    model = clone(classifier(backend=kind(address)))
    with pytest.raises(ConnectionError, match="no way to .*127.0.0.1") as caught:
        model.fit(FRAME, "label")
    said = [model, model.backend, model._repr_html_(), pickle.dumps(model)]
    assert SECRET not in repr(said) + all_that_is_said(caught.value)
    with pytest.raises(ValueError, match="address lost its credentials"):
        pickle.loads(pickle.dumps(model)).fit(FRAME, "label")


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:8786", "127.0.0.1:1", "tls://[::1]:1", "auto"]
)
def test_a_plain_address_of_a_backend_is_pickled_whole(address):
    assert pickle.loads(pickle.dumps(DaskBackend(address))).client == address


def test_the_command():
    FRAME.to_parquet("memory://rows.parquet")
    fit = "fit locked://rows.parquet --label label -o locked://m --n-estimators 1"
    url = f"tattling://me:{SECRET}@host/thing"
    for line, exit_code in (
        (f"{fit} --checkpoint-dir locked://fit --storage-option token={SECRET}", 0),
        (f"predict memory://m {url} -o memory://out.csv --debug", 1),
        (f"predict memory://m memory://rows.parquet -o {url}.csv --debug", 1),
        (f"doctor {url}", 2),
    ):
        result = CliRunner().invoke(main, line)
        assert (result.exit_code, SECRET in result.output) == (exit_code, False), result.output
    assert "/fit/checkpoint.ubj" in MemoryFileSystem.store
