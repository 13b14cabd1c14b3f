"""Writes tasks.parquet, as pyarrow and the datasets library store tables."""

import datetime
import decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def main() -> None:
    table = pa.table(
        {
            "question": ["1+1=", "café\n"],
            "whole": [9007199254740993, None],
            "real": pa.array([0.1, float("nan")], pa.float32()),
            "price": [decimal.Decimal("1.10"), decimal.Decimal("-1234567.89")],
            "day": [datetime.date(2020, 1, 2), None],
            "image": [b"\xff", None],
            "messages": [[{"role": "user", "content": "hi"}], []],
        }
    )
    pq.write_table(
        table,
        Path(__file__).with_name("tasks.parquet"),
        row_group_size=1,
        store_schema=False,
    )


if __name__ == "__main__":
    main()
