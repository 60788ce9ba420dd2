import pytest
import torch
from huggingface_hub.errors import StrictDataclassError

from laf_hf import LafConfig, LafForSimultaneousTranslation
from laf_hf.train.arguments import LAF_FORMS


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


@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({}, "gated"),
        ({"gated_future": False}, "detached"),
        ({"detach_length_head": True}, "detached"),
        ({"detach_length_head": False}, "paper"),
        ({"detach_length_head": False, "length_loss_per_sentence": True}, "per-sentence"),
        ({"length_aware": False, "fixed_future": 4}, "fixed"),
    ],
)
def test_the_default_form_is_gated_and_a_named_part_changes_the_detached_one(settings, form):
    config = LafConfig(**settings)
    for found in (config, LafConfig.from_dict(config.to_diff_dict())):
        assert {name: getattr(found, name) for name in LAF_FORMS[form]} == LAF_FORMS[form]
