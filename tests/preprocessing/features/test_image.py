import http.server
import io
import os
import threading
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from feedline.errors import ConfigError, DataError
from tests.every_type import picture
from tests.fitting import fitted, tensors

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
EXPECTED = PIXELS.transpose(2, 0, 1) / np.float32(255)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.png").write_bytes(picture(PIXELS))
    return str(tmp_path / "a.png")


@pytest.fixture
def served(tmp_path):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_paths_urls_and_bytes_give_the_same_pixels(path, served):
    data = picture(PIXELS)
    for value in (path, f"file://{path}", f"{served}/a.png", data, {"bytes": data, "path": "elsewhere.png"}):
        found = tensors(fitted("image", [value]), [value, None, value])
        np.testing.assert_array_equal(found, [EXPECTED, 0 * EXPECTED, EXPECTED])


def test_the_shape_is_inferred_from_the_training_images():
    grey = [picture(np.zeros(shape, np.uint8)) for shape in ((10, 300), (20, 400))]
    assert fitted("image", grey).spec.shape == (1, 15, 256)
    assert fitted("image", [*grey, picture(PIXELS)], height=5).spec.shape == (3, 5, 235)


def test_resizing_and_channels():
    white = [picture(np.full((2, 2, 3), 255, np.uint8))]
    assert tensors(fitted("image", white, height=1, width=4, num_channels=1), white).tolist() == [[[[1, 1, 1, 1]]]]
    feature = fitted("image", white, height=1, width=4, num_channels=1, resize_method="crop_or_pad")
    assert tensors(feature, white).tolist() == [[[[0, 1, 1, 0]]]]


def test_sixteen_bit_levels_are_scaled():
    values = [picture(np.array([[0, 32896, 65535]], np.uint16))]
    np.testing.assert_allclose(tensors(fitted("image", values), values).ravel(), [0, 128 / 255, 1])


def test_float_levels_up_to_one_are_scaled():
    Image.fromarray(np.array([[0, 0.2, 1]], np.float32)).save(file := io.BytesIO(), "TIFF")
    values = [file.getvalue()]
    np.testing.assert_allclose(tensors(fitted("image", values), values).ravel(), [0, 0.2, 1], atol=1 / 255)


def test_a_picture_drawn_in_transparency_alone_stays_visible():
    values = [picture(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8))]
    np.testing.assert_allclose(tensors(fitted("image", values, num_channels=1), values).ravel(), [0, 128 / 255])


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    values = [picture(PIXELS, exif=exif)]
    np.testing.assert_array_equal(tensors(fitted("image", values), values)[0], np.rot90(EXPECTED, -1, axes=(1, 2)))


def test_standardization():
    values = [picture(PIXELS), picture(PIXELS // 2), picture(PIXELS // 5)]
    found = tensors(fitted("image", values, standardize_image="pixel_standardization"), values)
    np.testing.assert_allclose([found.mean(axis=(0, 2, 3)), found.std(axis=(0, 2, 3))], [[0] * 3, [1] * 3], atol=1e-5)
    found = tensors(fitted("image", values[:1], standardize_image="imagenet1k"), values[:1])
    np.testing.assert_allclose(found[0, 0], (EXPECTED[0] - 0.485) / 0.229, atol=1e-6)


def test_lazy_images_store_only_their_paths(path):
    feature = fitted("image", [path], in_memory=False)
    assert feature.lazy
    np.testing.assert_array_equal(tensors(feature, [path, None]), [EXPECTED, 0 * EXPECTED])
    for value in (picture(PIXELS), "http://127.0.0.1/a.png?signature=secret"):
        with pytest.raises(ConfigError, match="in_memory: true") as caught:
            tensors(feature, [value])
        assert "secret" not in str(caught.value)


def test_the_fingerprint_follows_the_files(path, served):
    feature = fitted("image", [path])
    columns = [pa.array([path, None]), pa.array([f"{served}/a.png"])]
    before, stat = [feature.external_fingerprint(column) for column in columns], os.stat(path)
    assert [feature.external_fingerprint(column) for column in columns] == before
    with open(path, "wb") as file:
        file.write(picture(PIXELS[::-1]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not {feature.external_fingerprint(column) for column in columns} & set(before)


def test_errors_name_the_file(path, tmp_path, served):
    feature = fitted("image", [path])
    (tmp_path / "cut.png").write_bytes(picture(PIXELS)[:60])
    (tmp_path / "note.png").write_text("hello")
    (tmp_path / "huge.png").write_bytes(b"P5 9000 9000 255 ")
    causes = {"cut": "damaged", "note": "not an image", "huge": "limit of 80,000,000 pixels", "gone": "names no file"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=rf"{name}\.png.* {cause}"):
            tensors(feature, [path, str(tmp_path / f"{name}.png")])
    with pytest.raises(DataError, match=r"gone\.png' cannot be found"):
        tensors(feature, [f"{served}/gone.png"])
