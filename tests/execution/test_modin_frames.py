"""The internals of Modin that Feedline leans on. A patch of a name that Modin no longer calls would fail in silence."""

import pandas as pd
import pytest

from feedline.engine import ModinEngine

pytestmark = pytest.mark.distributed


def test_modin_still_stores_its_functions_through_the_call_that_is_patched(ray_session, monkeypatch):
    import ray

    engine, put, stored = ModinEngine(2), ray.put, []
    frame = engine.from_pandas(pd.DataFrame({"x": range(4)}))
    from modin.core.execution.ray.common import RayWrapper

    patched, asked = RayWrapper.put, []
    monkeypatch.setattr(RayWrapper, "put", lambda data, **options: asked.append(data) or patched(data, **options))
    monkeypatch.setattr(ray, "put", lambda data, **options: stored.append(data) or put(data, **options))
    assert engine.compute(frame.abs())["x"].tolist() == [0, 1, 2, 3]
    assert any(map(callable, asked))

    assert RayWrapper.put(pd.concat) is pd.concat
    assert isinstance(RayWrapper.put([1]), ray.ObjectRef)
    assert stored[-1] == [1]
    engine.stop()
