import wave

import numpy as np
import pytest
from helpers import tones
from helpers.browsing import chromium
from helpers.serving import free_port, redis_server


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "rooms.sqlite")
    else:
        with redis_server(tmp_path, free_port(), "--save", "") as url:
            yield url


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its microphone says the numbers from one to eight, once."""
    with wave.open(str(path := tmp_path_factory.mktemp("microphone") / "talk.wav"), "wb") as file:
        file.setparams((1, 2, 48_000, 0, "NONE", ""))
        file.writeframes((tones.spoken([None, None, *range(1, 9)], rate=48_000) * 32767).astype(np.int16).tobytes())
    flags = "--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={path}%noloop"
    with chromium(*flags) as launched:
        yield launched
