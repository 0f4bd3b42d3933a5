"""Images: (channels, height, width), stored as bytes and scaled on their way to the model."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from feedline._stats import Moments, Several
from feedline._support.extras import require
from feedline.preprocessing.features._base import Fit, TensorSpec, register_feature
from feedline.preprocessing.features._media import MediaFeature, MediaOptions, Undecodable, files_of

MOST_PIXELS = 80_000_000
# Pillow knows more, some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)


class ImageOptions(MediaOptions):
    height: pydantic.PositiveInt | None = None
    width: pydantic.PositiveInt | None = None
    num_channels: Literal[1, 2, 3, 4] | None = None
    resize_method: Literal["interpolate", "crop_or_pad"] = "interpolate"
    standardize_image: Literal["pixel_normalization", "pixel_standardization", "imagenet1k"] | None = None
    infer_image_dimensions: bool = True
    infer_image_max_height: pydantic.PositiveInt = 256
    infer_image_max_width: pydantic.PositiveInt = 256
    infer_image_sample_size: pydantic.PositiveInt = 100

    @pydantic.model_validator(mode="after")
    def _check_shape(self) -> Self:
        if not (self.infer_image_dimensions or (self.height and self.width)):
            raise ValueError("Without `infer_image_dimensions`, give both `height` and `width`.")
        if (self.height or 1) * (self.width or 1) > MOST_PIXELS:
            raise ValueError(f"An image may have at most {MOST_PIXELS:,} pixels.")
        if self.standardize_image == "imagenet1k" and self.num_channels not in (None, 3):
            raise ValueError("`standardize_image: imagenet1k` is for 3 channels.")
        return self


@register_feature("image")
class ImageFeature(MediaFeature):
    Options = ImageOptions

    def fit(self) -> Fit:
        options = self.options
        height, width = options.height, options.width
        channels = 3 if options.standardize_image == "imagenet1k" else options.num_channels
        if not (height and width and channels):
            heights, widths, colours = (yield self._shapes).parts
            height = height or min(round(heights.mean) or 1, options.infer_image_max_height)
            width = width or min(round(widths.mean) or 1, options.infer_image_max_width)
            channels = channels or (3 if colours.total else 1)
        shape = {"num_channels": channels, "height": height, "width": width}
        if options.standardize_image == "pixel_standardization":
            levels = (yield replace(self, metadata=shape)._levels).parts
            # The variance of all pixels is their mean square less their squared mean.
            means, squares = np.array([level.mean for level in levels]).reshape(2, channels)
            return shape | {"mean": means.tolist(), "std": np.sqrt((squares - means**2).clip(min=1e-6)).tolist()}
        return shape | (_IMAGENET if options.standardize_image == "imagenet1k" else {})

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["num_channels"], self.metadata["height"], self.metadata["width"]))

    @property
    def decoded_spec(self) -> TensorSpec:
        return TensorSpec("uint8", self.spec.shape)

    def decode_file(self, data: bytes) -> np.ndarray:
        pillow, operations = require("PIL.Image", "image"), require("PIL.ImageOps", "image")
        channels, height, width = self.spec.shape
        with _opened(data) as image:
            image = operations.exif_transpose(image)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit levels, not scale them
                image = pillow.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            if image.mode == "F":  # and would take levels from 0 to 1 for black
                levels = np.nan_to_num(np.asarray(image))
                image = pillow.fromarray(levels * 255) if levels.max() <= 1 else image
            if image.mode == "P":
                image = image.convert("RGBA")
            if channels in (1, 3) and _is_drawn_in_alpha(image):
                image = pillow.alpha_composite(pillow.new("RGBA", image.size, "grey"), image.convert("RGBA"))
            image = image.convert(_MODES[channels])
        if self.options.resize_method == "interpolate":
            image = image.resize((width, height), pillow.Resampling.BILINEAR)
        else:
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)

    def finish(self, decoded: np.ndarray) -> np.ndarray:
        pixels = np.divide(decoded, 255, dtype=np.float32)
        if "mean" in self.metadata:
            pixels -= np.array(self.metadata["mean"], np.float32)[:, None, None]
            pixels /= np.array(self.metadata["std"], np.float32)[:, None, None]
        return pixels

    def _shapes(self, values: pa.ChunkedArray) -> Several:
        files = files_of(values.drop_null()[: self.options.infer_image_sample_size])
        return Several(tuple(map(Moments.of, np.array(self.map_files(_shape, files)).reshape(-1, 3).T)))

    def _levels(self, values: pa.ChunkedArray) -> Several:
        def means(data: bytes) -> np.ndarray:
            pixels = self.decode_file(data) / 255
            return np.concatenate([pixels.mean(axis=(1, 2)), np.square(pixels).mean(axis=(1, 2))])

        rows = np.array(self.map_files(means, files_of(values.drop_null())))
        return Several(tuple(map(Moments.of, rows.reshape(-1, 2 * self.metadata["num_channels"]).T)))


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    pillow = require("PIL.Image", "image")
    too_large = Undecodable(f"has more than the limit of {MOST_PIXELS:,} pixels")
    try:
        with pillow.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            yield image
    except pillow.DecompressionBombError:
        raise too_large from None
    except pillow.UnidentifiedImageError:
        raise Undecodable(f"is not an image in any of the formats {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise Undecodable(f"is a damaged image: {error}") from None


def _is_drawn_in_alpha(image: Any) -> bool:
    """Whether it is all one colour but for its transparency, as a signature or an icon often is."""
    if image.mode not in ("RGBA", "LA"):
        return False
    *colours, alpha = image.getextrema()
    return alpha[0] < alpha[1] and all(low == high for low, high in colours)


def _shape(data: bytes) -> tuple[int, int, bool]:
    """Height, width, and whether it is in colour."""
    with _opened(data) as image:
        turned = image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE
        height, width = image.size if turned else image.size[::-1]
        return height, width, image.getbands()[0] not in ("1", "L", "I", "F")
