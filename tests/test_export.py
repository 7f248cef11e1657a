"""What both formats share: the suffix, the refusals, and the write."""

import os
import subprocess
import sys
from dataclasses import dataclass, fields

import onnx
import pytest
from exported import fit, write
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from support import numeric_table

from stagewise import GBMRegressor, load
from stagewise.losses import SquaredError
from stagewise.losses.links import Identity
from stagewise.model.model import Model

both_formats = pytest.mark.parametrize("name", ["model.onnx", "model.txt"])


@pytest.fixture(scope="module")
def model():
    return fit(*numeric_table())


def test_a_wrong_suffix_or_an_unfitted_model(model, tmp_path):
    with pytest.raises(ValueError, match=r"model.json' ends in neither .onnx nor .txt"):
        model.export(tmp_path / "model.json")
    with pytest.raises(NotFittedError):
        GBMRegressor().export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_only_onnx_needs_the_extra(model, tmp_path):
    model.save(tmp_path / "model.sgw")
    script = "import sys; sys.modules['onnx'] = sys.modules['lightgbm'] = None; import stagewise\n"
    script += "model = stagewise.load('model.sgw'); model.export('model.txt'); model.export('model.onnx')"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert 'needs the onnx extra. In a clone, run: pip install ".[onnx]"' in result.stderr
    assert sorted(os.listdir(tmp_path)) == ["model.sgw", "model.txt"]


@both_formats
def test_a_loaded_model_exports_the_same_bytes(model, name, tmp_path):
    model.save(tmp_path / "model.sgw")
    again = write(load(tmp_path / "model.sgw"), tmp_path / name.upper())
    assert again.read_bytes() == write(model, tmp_path / name).read_bytes()


@both_formats
def test_a_failed_write_leaves_the_old_file(model, name, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        model.export(tmp_path / name)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@both_formats
def test_a_link_of_ones_own_is_refused(name, tmp_path):
    class Doubled(Identity):
        def inverse(self, raw):
            return 2 * raw

    class Own(SquaredError):
        link = Doubled()

    with pytest.raises(ValueError, match=r"the link Doubled.*stagewise\.losses\.links"):
        fit(*numeric_table(), loss=Own()).export(tmp_path / name)


@both_formats
@pytest.mark.parametrize(("parameter", "way_out"), [("base_learner", "base_learner=None"), ("init", 'init="auto"')])
def test_an_estimator_inside_the_model_is_refused(parameter, way_out, name, tmp_path):
    model = GBMRegressor(n_estimators=2, **{parameter: Ridge()}).fit(*numeric_table())
    with pytest.raises(ValueError, match=f"{parameter} is Python code.*{way_out}"):
        model.export(tmp_path / name)


@both_formats
def test_a_part_of_the_model_is_never_left_out(model, name, tmp_path):
    @dataclass(frozen=True, eq=False)
    class Extended(Model):
        slopes: tuple = ()

    parts = {field.name: getattr(model._model, field.name) for field in fields(Model)}
    assert write(Extended(**parts), tmp_path / name).exists()
    with pytest.raises(ValueError, match="has slopes"):
        write(Extended(**parts, slopes=(1.0,)), tmp_path / name)


def test_a_model_over_protobufs_limit_is_refused(model, tmp_path, monkeypatch):
    size = write(model, tmp_path / "model.onnx").stat().st_size
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", size - 1)
    with pytest.raises(ValueError, match="holds 2 GB"):
        model.export(tmp_path / "model.onnx")
