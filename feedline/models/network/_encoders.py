"""Encoders for the features that are more than one value a row. Each gives (rows, `width`)."""

from __future__ import annotations

import math

from feedline._support.torch import Tensor, functional, nn, torch
from feedline.models.network._embeddings import Fields, look_up, new_table
from feedline.preprocessing import FEATURES, Feature

_WIDTH = 64
_EMBEDDING = 32
_MIXER = 1_000_003


class Encoder(nn.Module):
    width: int = _WIDTH


class FlatEncoder(Encoder):
    """For any tensor at all. It is standardised if the metadata has `encoded_mean` and `encoded_std`."""

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self._center = feature.metadata.get("encoded_mean", 0.0)
        self._scale = feature.metadata.get("encoded_std") or 1.0
        self.linear = nn.Linear(math.prod(feature.spec.shape), self.width)

    def standard(self, values: Tensor) -> Tensor:
        flat = values.reshape(values.shape[0], self.linear.in_features).to(self.linear.weight.dtype)
        return (flat - self._center) / self._scale

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(self.standard(values))


class BagEncoder(Encoder):
    width = _EMBEDDING

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self.embeddings = new_table(feature.spec.shape[0], self.width)

    def forward(self, counts: Tensor) -> Tensor:
        return counts.to(self.embeddings.dtype).sqrt() @ self.embeddings


class TextEncoder(Encoder):
    """Pools embeddings of the tokens and of hashed pairs of neighbours, so padding costs next to nothing."""

    width = _EMBEDDING

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self._padding, self._tokens = feature.metadata["pad_idx"], feature.metadata["vocab_size"]
        self._buckets = min(32_749, self._tokens * (self._tokens + feature.spec.shape[0]) * 4 + 1)
        self.embeddings = new_table(self._tokens + self._buckets, _EMBEDDING)

    def indexes(self, ids: Tensor, real: Tensor) -> list[Tensor]:
        tokens, before = ids[real], functional.pad(ids[:, :-1], (1, 0), value=self._padding)[real]
        return [tokens, self.hashed(before, tokens)]

    def hashed(self, context: Tensor, tokens: Tensor) -> Tensor:
        return (context * _MIXER + tokens) % self._buckets + self._tokens

    def forward(self, ids: Tensor) -> Tensor:
        real = ids != self._padding
        lengths = real.sum(dim=1)
        indexes = torch.stack(self.indexes(ids, real), dim=1)
        if torch.compiler.is_exporting():  # ONNX has no embedding_bag, and would loop over the rows.
            sums = self.embeddings.new_zeros(ids.shape[0], self.embeddings.shape[1])
            sums = sums.index_add(0, real.nonzero()[:, 0], self.embeddings[indexes].sum(dim=1))
        else:
            starts = (lengths.cumsum(0) - lengths) * indexes.shape[1]
            sums = functional.embedding_bag(indexes.flatten(), self.embeddings, starts, mode="sum")
        return sums * lengths.clamp(min=1).to(sums.dtype).rsqrt()[:, None]


class SequenceEncoder(TextEncoder):
    """Also knows where each token stands."""

    def indexes(self, ids: Tensor, real: Tensor) -> list[Tensor]:
        tokens, pairs = super().indexes(ids, real)
        return [tokens, pairs, self.hashed(real.cumsum(dim=1)[real] + self._tokens, tokens)]


class DateEncoder(Encoder):
    """An embedding for each calendar field, and the smooth passage of years, seasons and hours."""

    radians: Tensor
    _SIZES = (13, 32, 7, 367, 24, 60)  # month, day, weekday, day of year, hour, minute

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        first, last = feature.metadata["first_year"] or 0, feature.metadata["last_year"] or 0
        self._middle, self._span = (first + last + 1) / 2, (last + 1 - first) / 2
        self.embeddings = Fields([[feature.metadata["count"] / size] * size for size in self._SIZES])
        self.width = self.embeddings.width + 5
        self.register_buffer("radians", math.tau / torch.tensor([366.0, 86_400.0]), persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        embedded = self.embeddings(fields[:, 1:7])
        fields = fields.to(embedded.dtype)
        time = (fields[:, :1] - self._middle + fields[:, 4:5] / 366) / self._span
        angles = fields[:, 4::4] * self.radians
        return torch.cat([embedded, time.clamp(-2, 2) * (fields[:, 1:2] > 0), angles.sin(), angles.cos()], dim=1)


class H3Encoder(Encoder):
    """Sums hashed embeddings of a cell's ancestors, so that near places share what is learned."""

    weights: Tensor
    width = 16
    _BUCKETS = 16_381
    _FIELDS = 11  # the base cell, and digits down to cells about 100 metres across

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self.embeddings = new_table(self._BUCKETS, self.width)
        weights = [pow(_MIXER, level + 1, self._BUCKETS) for level in range(self._FIELDS)]
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        ancestors = ((fields[:, 3 : 3 + self._FIELDS] + 1) * self.weights).cumsum(dim=1) % self._BUCKETS
        return look_up(self.embeddings, ancestors).sum(dim=1)


class TimeseriesEncoder(FlatEncoder):
    """A linear view of the whole series, and the shapes that occur anywhere in it."""

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        self.shapes = nn.Conv1d(1, _WIDTH // 2, 7, padding=3)
        self._padding = feature.options.padding_value

    def forward(self, values: Tensor) -> Tensor:
        standard = self.standard(values)
        # Beside air pressures, a padding of zero lies a hundred deviations out and would drown them.
        standard = torch.where(values == self._padding, standard.clamp(-3, 3), standard)
        found = self.shapes(standard[:, None]).relu()
        return self.linear(standard) + torch.cat([found.mean(dim=2), found.amax(dim=2)], dim=1)


class ImageEncoder(Encoder):
    """Convolutions that halve the image down to 4 by 4 at most; then what lies where, and what lies anywhere."""

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        channels, height, width = feature.spec.shape
        self._center, self._scale = (0.0, 1.0) if "mean" in feature.metadata else (0.5, 0.25)
        self.convolutions = nn.ModuleList()
        while max(height, width) > 4 or not self.convolutions:
            filters = min(16 << len(self.convolutions), _WIDTH)
            convolution = nn.Conv2d(channels, filters, 3, stride=2, padding=1)
            nn.init.kaiming_normal_(convolution.weight)
            self.convolutions.append(convolution)
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        self.linear = nn.Linear(channels * (height * width + 1), self.width)

    def forward(self, images: Tensor) -> Tensor:
        maps = (images.to(self.linear.weight.dtype) - self._center) / self._scale
        for convolution in self.convolutions:
            maps = convolution(maps).relu()
        return self.linear(torch.cat([maps.flatten(1), maps.amax(dim=(2, 3))], dim=1))


class AudioEncoder(Encoder):
    """A convolution along a log spectrogram, pooled over the steps that are not padding."""

    width = 2 * _WIDTH
    _WINDOW = 256

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self._kind, self._padding = feature.options.type, feature.options.padding_value
        bands = self._WINDOW // 2 + 1 if self._kind == "raw" else feature.spec.shape[1]
        self.convolution = nn.Conv1d(bands, _WIDTH, 3, padding=1)

    def forward(self, steps: Tensor) -> Tensor:
        steps = steps.to(self.convolution.weight.dtype)
        if self._kind == "raw":
            steps = functional.pad(steps[:, :, 0], (0, -steps.shape[1] % self._WINDOW), value=self._padding)
            steps = steps.unflatten(1, (-1, self._WINDOW))
        real = (steps != self._padding).any(dim=2)
        used = steps.shape[1]
        if not torch.compiler.is_exporting():  # What follows the batch's longest sound would be masked anyway.
            used = int(real.any(dim=0).nonzero().max()) + 1 if real.any() else 1
        steps, real = steps[:, :used], real[:, None, :used].to(steps.dtype)
        levels = self._levels(steps).transpose(1, 2) * real
        found = self.convolution(levels).relu() * real
        return torch.cat([found.sum(dim=2) / real.sum(dim=2).clamp(min=1), found.amax(dim=2)], dim=1)

    def _levels(self, steps: Tensor) -> Tensor:
        """Logarithms of power, within a few units of zero."""
        if self._kind == "fbank":
            return steps / 4
        if self._kind == "raw":
            window = torch.hann_window(self._WINDOW, dtype=steps.dtype, device=steps.device)
            steps = torch.fft.rfft(steps * window).abs() if steps.shape[0] else steps[:, :, : self._WINDOW // 2 + 1]
        return steps.asinh()


_ENCODERS: dict[str, type[Encoder]] = {
    # Text extends sequence, and set extends bag.
    "text": TextEncoder,
    "sequence": SequenceEncoder,
    "bag": BagEncoder,
    "timeseries": TimeseriesEncoder,
    "date": DateEncoder,
    "h3": H3Encoder,
    "image": ImageEncoder,
    "audio": AudioEncoder,
}


def encoder_for(feature: Feature) -> Encoder:
    """The encoder of the built-in type that `feature` is or extends, else a linear one."""
    return next((each for name, each in _ENCODERS.items() if isinstance(feature, FEATURES[name])), FlatEncoder)(feature)
