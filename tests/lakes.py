"""Delta and Iceberg tables with deleted rows. Neither library writes such deletes itself."""

import base64
import json
import string
import struct
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyroaring import BitMap64

from sklearn_xgbgpu import open_source

_BASE85 = (
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
)
_Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"


def rows_of(data, **options):
    source = open_source(data, **options)
    batches = [batch for part in source.partitions for batch in part.batches(source.columns)]
    return pa.concat_tables(map(pa.table, batches), promote_options="permissive")


def commit(folder, *actions):
    version = len(list((folder / "_delta_log").glob("*.json")))
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delta_with_deletes(folder, rows, deleted, mapping="none", key=None, row_group_size=None):
    """Write one file, and a deletion vector of these positions as the Delta protocol has it."""
    settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
    deltalake.write_deltalake(folder, rows, partition_by=key, configuration=settings)
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [add] = [action["add"] for action in map(json.loads, lines) if "add" in action]
    file = folder / unquote(add["path"])
    pq.write_table(pq.ParquetFile(file).read(), file, row_group_size)

    name, bitmap = uuid.UUID(int=2**127 // 3), struct.pack("<i", 1681511377)
    bitmap += BitMap64(deleted).serialize()
    content = (
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    (folder / "ab").mkdir(exist_ok=True)
    (folder / "ab" / f"deletion_vector_{name}.bin").write_bytes(content)
    code = base64.b85encode(name.bytes).decode().translate(str.maketrans(_BASE85, _Z85))
    vector = {"storageType": "u", "pathOrInlineDv": f"ab{code}", "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    commit(
        folder,
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"size": file.stat().st_size, "deletionVector": vector}},
    )


def catalog_properties(folder, s3=None):
    """Those of a SQL catalog in the folder. Its files are there too, or on an S3 server."""
    properties = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
    if s3:
        properties |= {
            "warehouse": f"s3://lake/{Path(folder).name}",
            "s3.endpoint": s3["endpoint_url"],
            "s3.access-key-id": s3["key"],
            "s3.secret-access-key": s3["secret"],
            "s3.region": "us-east-1",  # or Arrow asks AWS for it
        }
    return properties


def catalog(folder, s3=None):
    """Open the catalog `lake`, which has the namespace `db`."""
    opened = load_catalog("lake", **catalog_properties(folder, s3))
    opened.create_namespace_if_not_exists("db")
    return opened


def delete_positions(table, positions, content=DataFileContent.POSITION_DELETES):
    """Add a delete file for the table's latest data file."""
    data = next(iter(table.scan().plan_files())).file
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    with table.io.new_output(path).create() as file:
        deletes = {"file_path": [data.file_path] * len(positions), "pos": positions}
        pq.write_table(pa.table(deletes), file)
    deletes = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=data.partition,
        record_count=len(positions),
        file_size_in_bytes=len(table.io.new_input(path)),
    )
    deletes.spec_id = data.spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
