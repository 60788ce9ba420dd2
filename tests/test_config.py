import pytest
import torch
from huggingface_hub.errors import StrictDataclassError

from laf_hf import LafConfig, LafForSimultaneousTranslation


def test_a_misspelt_setting_is_an_error():
    with pytest.raises(ValueError, match="latency_wieght"):
        LafConfig(latency_wieght=0.1)


@pytest.mark.parametrize(
    "setting",
    [{"wait_k": 0}, {"wait_k": "3"}, {"unit": "letter"}, {"schedule": "x"}, {"dropout": 1}, {"attention_heads": 7}],
)
def test_a_bad_value_is_refused_by_name(setting):
    with pytest.raises(StrictDataclassError, match=next(iter(setting))):
        LafConfig(**setting)


@pytest.mark.parametrize(
    ("size", "shape"), [("small", (512, 1024, 4)), ("base", (512, 2048, 8)), ("big", (1024, 4096, 16))]
)
def test_the_papers_sizes(size, shape):
    config = LafConfig.from_size(size)
    with torch.device("meta"):
        network = LafForSimultaneousTranslation(config).model
    layer = network.decoder[0]
    assert (layer.ffn_in.in_features, layer.ffn_in.out_features, layer.cross_attention.heads) == shape
    assert len(network.encoder) == len(network.decoder) == 6
