"""Writes the Parquet files of the tests, as pyarrow and the datasets library do."""

import datetime
import decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def write_types() -> None:
    noon = datetime.datetime(2020, 1, 2, 12, 0, 0, 500_000, tzinfo=datetime.UTC)
    pairs = pa.map_(pa.string(), pa.int8())
    table = pa.table(
        {
            "question": ["1+1=", "café\n"],
            "whole": [9007199254740993, None],
            "unsigned": pa.array([4_000_000_000, 0], pa.uint32()),
            "real": pa.array([0.1, float("nan")], pa.float32()),
            "half": pa.array([0.1, -2048.0]).cast(pa.float16()),
            "price": [decimal.Decimal("1.10"), decimal.Decimal("-1234567.89")],
            "right": [True, False],
            "day": [datetime.date(2020, 1, 2), None],
            "at": pa.array([noon, None], pa.timestamp("ms", "UTC")),
            "clock": [noon.time(), None],
            "image": [b"\xff", None],
            "lists": [[[1, None], [], None, [2]], []],
            "pairs": pa.array([[("z", 1), ("a", None)], None], pairs),
            "json": pa.array(['{"b": 1, "a": []}', None], pa.json_()),
        }
    )
    pq.write_table(table, HERE / "types.parquet", row_group_size=1, store_schema=False)


def write_chats() -> None:
    """Each row's objects get the keys of the other's, as nulls."""

    def chat(arguments: dict[str, object]) -> dict[str, object]:
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        reply = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {"messages": [{"role": "user", "content": "Hi"}, reply]}

    table = pa.Table.from_pylist([chat({"z": "x", "a": 1.0}), chat({"b": 2})])
    pq.write_table(table, HERE / "chats.parquet", store_schema=False)


def write_expanding() -> None:
    """One megabyte stands in a dictionary, and 6,000 rows refer to it."""
    column = pa.DictionaryArray.from_arrays([0] * 6000, ["a" * 1_000_000])
    pq.write_table(
        pa.table({"text": column}),
        HERE / "expanding.parquet",
        compression="zstd",
        store_schema=False,
        write_statistics=False,
    )


if __name__ == "__main__":
    write_types()
    write_chats()
    write_expanding()
