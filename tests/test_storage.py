import io
import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import lrjax
from tests.reference import base_data

X, Y = base_data()
FRAME = pd.DataFrame(X, columns=["a", "b", "é"])
FIXTURES = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.lrjax"


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    for pair in zip(*map(jax.tree.leaves, (loaded, original)), strict=True):
        assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (lrjax.LogisticRegression(C=np.inf, class_weight={True: 2}), Y == 1),
        (lrjax.LogisticRegression(), pd.Series(np.array(["no", "sí"])[Y])),
        (lrjax.LogisticRegression(), np.array(["2020", "2021"], "datetime64[Y]")[Y]),
        (lrjax.LogisticRegressionCV(Cs=np.array([0.1, 1])), Y.astype(np.int8)),
        (lrjax.OrdinalRegression(order=("c", "a", "b")), np.array(list("cab"))[Y + (X[:, 0] > 1)]),
    ],
)
def test_an_estimator_comes_back_whole(model, y, path):
    lrjax.save(model.fit(FRAME, y), path)
    loaded = lrjax.load(path)
    assert type(loaded) is type(model)
    assert_same(vars(loaded), vars(model))
    assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))
    assert_array_equal(loaded.predict(FRAME), model.predict(FRAME), strict=True)


def test_code_is_left_out_and_is_asked_for_before_another_fit(path):
    model = lrjax.LogisticRegression(optimizer=optax.adam(0.05), batch_size=32, epochs=5).fit(X, Y)
    lrjax.save(model, path)
    loaded = lrjax.load(path)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    pd.testing.assert_frame_equal(loaded.result_.history, model.result_.history)
    with pytest.raises(ValueError, match=r"set_params\(optimizer="):
        loaded.fit(X, Y)
    lrjax.save(lrjax.LogisticRegressionCV(alphas=2, cv=KFold(3)).fit(X, Y), path)
    assert lrjax.load(path).set_params(cv=2).fit(X, Y).scores_.shape == (2, 1, 2)


def test_results_and_parameters(path):
    best = lrjax.solve(lrjax.Objective(lrjax.logistic()), X, Y)
    for stored in best, best.params:
        lrjax.save(stored, str(path))
        assert_same(lrjax.load(str(path)), stored)


def test_files_of_format_1_still_open():
    """Written by lrjax 0.1.0. Never write them again: add files for a new format beside them."""
    table = lrjax.load(FIXTURES / "1-table.lrjax")
    assert table.feature_names == ["dose", "town=Bern", "town=(other)", "town=(gap)"]
    assert (table.target, table.classes, table.threshold) == ("ill", ["no", "yes"], 0.25)
    rows = {"town": ["OSLO", "Bern", None], "dose": [1.0, -999, None]}
    with pytest.warns(UserWarning, match="'dose' has no value in 2 of 3 rows"):
        assert_allclose(table.predict_proba(rows)[:, 1], expit([0.5 - 1, 1 - 1 - 1, 1 + 0.25 - 1]))
        assert table.predict(rows).tolist() == ["yes", "yes", "yes"]

    sparse = lrjax.load(FIXTURES / "1-libsvm.lrjax")
    assert (sparse.model, sparse.feature_names) == (lrjax.softmax(3), ["feature 2", "feature 7"])

    logistic, chosen, ordinal = (
        lrjax.load(FIXTURES / f"1-{name}.lrjax") for name in ("logistic", "cv", "ordinal")
    )
    row = pd.DataFrame({"a": [0.0], "b": [-1.0]})
    assert_allclose(logistic.predict_proba(row)[0, 1], 0.304323, atol=1e-6)
    assert (logistic.C, logistic.class_weight, logistic.result_.converged) == (1, {"no": 1}, True)
    assert_allclose(chosen.predict_proba(row), softmax(row @ chosen.coef_.T + chosen.intercept_, 1))
    assert chosen.scores_.shape == (2, 1, 2)
    assert ordinal.predict(row - 9).tolist() == ["low"]
    assert ordinal.order_.tolist() == ["low", "mid", "high"]


def test_load_opens_format_2():
    """Never write the file again: add one for a new format beside it."""
    table = lrjax.load(FIXTURES / "2-table.lrjax")
    assert [column.unit for column in table.encoding.columns] == ["$", "%"]
    assert_allclose(table.predict_proba({"pay": ["$2"], "rate": ["3%"]})[0, 1], expit(1 - 3 + 0.25))


def test_every_truncation_and_flipped_byte_is_an_error_or_harmless(path):
    original = lrjax.Params(np.array([1.5, -2.0]), np.float64(0.25))
    lrjax.save(original, path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="damaged" if at > 1 else "not a model"):
            lrjax.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = lrjax.load(path)
        except ValueError:
            continue
        assert_same(loaded, original)


def test_foreign_and_newer_files(path):
    path.write_bytes(pickle.dumps(lrjax.LogisticRegression()))
    with pytest.raises(ValueError, match="not a model that lrjax saved"):
        lrjax.load(path)
    ours = {"format": "lrjax", "version": 1}
    for header, message in [
        ([1], "not a model"),
        (ours | {"version": 99, "written_by": "9.0"}, "version 99, from lrjax 9.0.*Upgrade"),
        (ours | {"model": {"kind": "Path", "fields": {}}}, "damaged"),
        (ours | {"model": {"array": "0.npy"}}, "damaged.*allow_pickle"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model.json", json.dumps(header))
            with archive.open("0.npy", "w") as member:
                np.save(member, np.array([{}]))
        with pytest.raises(ValueError, match=message):
            lrjax.load(path)


def write_compressed_model(path, model, shape, dtype="<f8", data=b""):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        member, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "model.json", json.dumps({"format": "lrjax", "version": 1, "model": model})
        )
        archive.writestr("0.npy", member.getvalue() + data)


@pytest.mark.parametrize(
    ("model", "shape", "dtype", "byte_count"),
    [
        ([{"array": "0.npy"}] * 400, (2**21,), "<f8", 2**24),
        ({"array": "0.npy"}, (10**30,), "<f8", 0),
        ({"array": "0.npy"}, (2**15, 2**15), "<f8", 0),
        ({"array": "0.npy"}, (4,), "<U100000000", 0),
        ([[]] * 10**6, (0,), "<f8", 0),
    ],
    ids=["repeated", "overflow", "shape", "itemsize", "json"],
)
def test_load_rejects_oversized_contents_before_allocating(path, model, shape, dtype, byte_count):
    write_compressed_model(path, model, shape, dtype, bytes(byte_count))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit of 67,108,864 bytes"):
            lrjax.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_load_accepts_recompressed_and_large_files(path, monkeypatch):
    write_compressed_model(path, {"array": "0.npy"}, (2**17,), data=bytes(2**20))
    assert_array_equal(lrjax.load(path), np.zeros(2**17))
    monkeypatch.setattr("lrjax.storage._MIN_BYTE_LIMIT", 0)
    lrjax.save(lrjax.Params(np.zeros(2**17), 0.0), path)
    assert_array_equal(lrjax.load(path).coef, np.zeros(2**17))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    lrjax.save(lrjax.Params(np.ones(2), 0.0), path)
    path.chmod(0o600)
    lrjax.save(lrjax.Params(np.ones(3), 0.0), path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        lrjax.save(lrjax.LogisticRegression(), path)
    with pytest.raises(TypeError, match=r"save\(model, path\)"):
        lrjax.save(path, lrjax.Params(np.ones(2), 0.0))
    with pytest.raises(TypeError, match="convert those to text"):
        lrjax.save(lrjax.LogisticRegression().fit(X, pd.cut(Y, 2)), path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.lrjax"):
        lrjax.save(lrjax.Params(np.ones(4), 0.0), path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before, 0o600)
    assert list(path.parent.iterdir()) == [path]
