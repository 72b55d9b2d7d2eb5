"""What `model=pretrained` means where the extra is not installed or not used."""

import subprocess
import sys

import pytest

from nnfit.data.synthetic import write_messages


def test_a_missing_extra_is_named(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install ".[pretrained]"' in train("data=text", "model=pretrained", code=2).err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=pretrained"], "is for data=images and data=text"),
        (["data=text", "model.backbone=any"], "need model=pretrained"),
    ],
)
def test_a_backbone_where_none_can_serve_is_refused(train, settings, message):
    assert message in train(*settings, code=2).err


def test_a_small_run_from_scratch_advises_a_backbone_and_imports_none(tmp_path):
    write_messages(path := tmp_path / "messages.csv", rows=40)
    arguments = [
        "train",
        "data=text",
        f"data.path={path}",
        "trainer.max_epochs=1",
        "validation=none",
    ]
    code = f"import sys, nnfit.cli; nnfit.cli.run({arguments}); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "Try model=pretrained" in " ".join(output.split())
    assert not {"nnfit.networks.backbones", "nnfit.data.pretrained", "timm"} & {*output.split()}
