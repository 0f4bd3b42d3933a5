"""Sounds: (steps, channels), where a step is a sample or a window of them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from feedline._stats import Counts
from feedline._support.extras import require
from feedline.errors import ConfigError
from feedline.preprocessing.features._base import Fit, TensorSpec, register_feature
from feedline.preprocessing.features._media import MediaFeature, MediaOptions, Undecodable, files_of

MOST_SAMPLES = 1 << 27
_SAMPLED_FILES = 100
_WINDOWS = {"hamming": np.hamming, "hann": np.hanning, "blackman": np.blackman, "bartlett": np.bartlett}


class AudioOptions(MediaOptions):
    type: Literal["raw", "stft", "stft_phase", "fbank"] = "fbank"
    audio_file_length_limit_in_s: pydantic.PositiveFloat = 7.5
    sampling_rate_in_hz: pydantic.PositiveInt | None = None
    window_length_in_s: pydantic.PositiveFloat = 0.04
    window_shift_in_s: pydantic.PositiveFloat = 0.02
    window_type: Literal["hamming", "hann", "blackman", "bartlett"] = "hamming"
    num_fft_points: pydantic.PositiveInt | None = None
    num_filter_bands: pydantic.PositiveInt = 80
    norm: Literal["per_file"] | None = None
    padding_value: pydantic.FiniteFloat = 0.0


@register_feature("audio")
class AudioFeature(MediaFeature):
    Options = AudioOptions

    def fit(self) -> Fit:
        options = self.options
        rate = options.sampling_rate_in_hz
        if rate is None:
            rates, _ = (yield self._rates).most_common(1)
            rate = rates[0].as_py() if len(rates) else 16_000
        samples = max(1, round(options.audio_file_length_limit_in_s * rate))
        metadata = {"sampling_rate_in_hz": rate, "samples": samples}
        if options.type == "raw":
            return metadata | {"max_length": samples, "feature_dim": 1}
        window, shift = (max(1, round(each * rate)) for each in (options.window_length_in_s, options.window_shift_in_s))
        points = options.num_fft_points or window
        if points < window:
            raise ConfigError(f"num_fft_points of {self.name!r} must be at least its window's {window} samples.")
        bins = points // 2 + 1
        return metadata | {
            "window": window,
            "shift": shift,
            "num_fft_points": points,
            "max_length": max(samples - window, 0) // shift + 1,
            "feature_dim": {"stft": bins, "stft_phase": 2 * bins, "fbank": options.num_filter_bands}[options.type],
        }

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["max_length"], self.metadata["feature_dim"]))

    @property
    def decoded_spec(self) -> TensorSpec:
        return self.spec

    @property
    def blank(self) -> float:
        return self.options.padding_value

    def decode_file(self, data: bytes) -> np.ndarray:
        decoded = np.full(self.spec.shape, self.blank, np.float32)
        if len(signal := self._signal(data)):
            steps = signal[:, None] if self.options.type == "raw" else self._spectra(signal)
            if self.options.norm == "per_file":
                deviations = steps.std(axis=0)
                steps = (steps - steps.mean(axis=0)) / np.where(deviations > 1e-9, deviations, 1)
            decoded[: len(steps)] = steps
        return decoded

    def _signal(self, data: bytes) -> np.ndarray:
        """The start of the sound, as one channel at the feature's rate."""
        rate, samples = self.metadata["sampling_rate_in_hz"], self.metadata["samples"]
        with _opened(data) as sound:
            own_rate = sound.samplerate
            frames = min(sound.frames, -(-samples * own_rate // rate))
            if frames * sound.channels > MOST_SAMPLES:
                raise Undecodable(f"has more than the limit of {MOST_SAMPLES:,} samples in the part that is used")
            signal = np.nan_to_num(sound.read(frames, always_2d=True), posinf=1, neginf=-1).mean(axis=1)
        if own_rate != rate and len(signal):
            # Cutting or padding the spectrum resamples without aliasing.
            length = max(1, round(len(signal) * rate / own_rate))
            signal = np.fft.irfft(np.fft.rfft(signal, norm="forward"), length, norm="forward")
        return signal[:samples]

    def _spectra(self, signal: np.ndarray) -> np.ndarray:
        window, shift = self.metadata["window"], self.metadata["shift"]
        signal = np.pad(signal, (0, max(0, window - len(signal))))
        frames = np.lib.stride_tricks.sliding_window_view(signal, window)[::shift]
        spectra = np.fft.rfft(frames * _WINDOWS[self.options.window_type](window), self.metadata["num_fft_points"])
        magnitudes = np.abs(spectra)
        if self.options.type == "fbank":
            # Not `@`: BLAS may round differently with another number of threads.
            return np.log(np.einsum("tf,bf->tb", magnitudes**2, self._mel_filters) + 1e-10)
        return magnitudes if self.options.type == "stft" else np.hstack([np.angle(spectra), magnitudes])

    @cached_property
    def _mel_filters(self) -> np.ndarray:
        """Triangles whose peaks are evenly spaced in mels: (bands, frequencies)."""
        rate = self.metadata["sampling_rate_in_hz"]
        mels = np.log1p(np.fft.rfftfreq(self.metadata["num_fft_points"], 1 / rate) / 700)
        peaks, spacing = np.linspace(0, np.log1p(rate / 2 / 700), self.options.num_filter_bands + 2, retstep=True)
        return (1 - np.abs(mels - peaks[1:-1, None]) / spacing).clip(min=0)

    def _rates(self, values: pa.ChunkedArray) -> Counts:
        return Counts.of(np.array(self.map_files(_rate, files_of(values.drop_null()[:_SAMPLED_FILES])), np.int64))


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    soundfile = require("soundfile", "audio")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise Undecodable(f"cannot be read as a sound: {error.error_string.rstrip('.')}") from None


def _rate(data: bytes) -> int:
    with _opened(data) as sound:
        return sound.samplerate
