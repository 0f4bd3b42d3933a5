import numpy as np
import pytest

from feedline.errors import ConfigError, DataError
from tests.every_type import sound, tone
from tests.fitting import fitted, tensors

SHORT = {"audio_file_length_limit_in_s": 0.3}


def encoded(values, **options):
    return tensors(fitted("audio", values[:1], **SHORT, **options), values)


def test_raw_samples_are_mixed_to_one_channel_padded_and_cut():
    stereo = np.stack([tone(400), 0 * tone(400)], axis=1)
    found = encoded([sound(stereo), sound(tone(400, 1), format="FLAC"), None], type="raw", padding_value=9)
    assert found.shape == (3, 2400, 1)
    np.testing.assert_allclose(found[:, :, 0], [[*tone(400) / 2, *[9] * 800], tone(400, 0.3), [9] * 2400], atol=1e-4)


def test_other_rates_are_resampled():
    found = encoded([sound(tone(400)), sound(tone(400, rate=22_050), 22_050)], type="raw")
    np.testing.assert_allclose(found[1], found[0], atol=1e-3)


def test_a_spectrum_peaks_at_the_tone():
    found = encoded([sound(tone(1000))], type="stft")[0]
    assert found.shape == (14, 161)
    assert found[:9].argmax(axis=1).tolist() == [1000 // 25] * 9
    np.testing.assert_allclose(found[0, 40], 0.25 * np.hamming(320).sum(), rtol=1e-3)
    assert not found[9:].any()
    np.testing.assert_array_equal(encoded([sound(tone(1000))], type="stft_phase")[0, :, 161:], found)


@pytest.mark.parametrize("hertz", [300, 1000, 3000])
def test_filter_banks_peak_at_the_tones_mel(hertz):
    band = np.log1p(hertz / 700) / np.log1p(4000 / 700) * 21 - 1
    assert encoded([sound(tone(hertz))], num_filter_bands=20)[0, 0].argmax() == round(band)


def test_silence_and_very_short_sounds_are_finite():
    assert np.isfinite(encoded([sound(np.zeros(900)), sound(np.zeros(3)), sound(np.zeros(0))], norm="per_file")).all()


def test_mistakes_are_named(tmp_path):
    (tmp_path / "note.wav").write_text("hello")
    with pytest.raises(DataError, match=r"note\.wav' cannot be read as a sound"):
        fitted("audio", [str(tmp_path / "note.wav")])
    with pytest.raises(ConfigError, match="320 samples"):
        encoded([sound(tone(400))], num_fft_points=64)
