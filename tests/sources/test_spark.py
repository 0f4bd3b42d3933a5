"""A Spark frame as a source."""

import pandas as pd
import pytest

from feedline import LocalBackend
from feedline.errors import DataError

pytestmark = pytest.mark.distributed

CONFIG = {
    "input_features": [
        {"name": "a.b", "type": "number"},
        {"name": "colour", "type": "category"},
        {"name": "pair", "type": "vector"},
    ],
    "output_features": [{"name": "y", "type": "binary"}],
}


def test_a_spark_frame_gives_the_digest_of_its_rows_in_pandas(spark, tmp_path):
    rows = pd.DataFrame(
        {
            "id": range(300),
            "a.b": [None if row % 7 == 0 else row / 3 for row in range(300)],
            "colour": ["red", "green", None] * 100,
            "pair": [[row, 0.5] for row in map(float, range(300))],
            "y": [True, False] * 150,
        }
    )
    frame = spark.createDataFrame(rows)
    with LocalBackend(cache_dir=str(tmp_path)) as backend:
        expected = backend.preprocess(rows[200:], config=CONFIG)
        # The filter leaves a partition without rows.
        assert backend.preprocess(frame.where("id >= 200"), config=CONFIG).digest == expected.digest
        with pytest.raises(DataError, match="'red'"):
            backend.preprocess(frame.withColumn("a.b", frame["colour"]), config=CONFIG)


def test_spark_s_vectors_are_vectors(spark, local):
    from pyspark.ml.feature import VectorAssembler

    rows = pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 0, 6]})
    frame = VectorAssembler(inputCols=["a", "b"], outputCol="pair").transform(spark.createDataFrame(rows))
    config = {"input_features": [{"name": "pair"}]}
    expected = local.preprocess(pd.DataFrame({"pair": rows.to_numpy().tolist()}), config)
    assert local.preprocess(frame, config).digest == expected.digest
