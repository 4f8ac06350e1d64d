"""Saving and the command destroy nothing but what they are asked to replace."""

import os
import shutil
import stat

import numpy as np
import pytest

import anabranch as ab
import anabranch.numpy as anp
from anabranch import _native


@pytest.fixture
def saved(fixtures, tmp_path):
    return shutil.copytree(fixtures / "session_model", tmp_path / "saved")


@pytest.fixture
def double():
    return ab.export(lambda x: x * 2, 1.0)


@pytest.fixture
def fails(capfd):
    def fails(arguments, part):
        assert _native.command(["anabranch", *map(str, arguments)]) == 1
        assert part in capfd.readouterr().err

    return fails


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("has_variables", [False, True])
def test_other_files_in_a_folder_stay_the_same_files(has_variables, saved, double):
    model = ab.load(saved) if has_variables else double
    mine = [saved / name for name in ("notes", "assets/labels", "variables/variables.data-old")]
    for path in mine:
        path.write_text("mine")
    (saved / "loop").symlink_to(".")
    (saved / "dangling").symlink_to("nowhere")
    mine += [saved, saved / "loop", saved / "dangling"]
    before = [path.lstat().st_ino for path in mine]
    model.save(saved)
    assert [path.lstat().st_ino for path in mine] == before
    assert (saved / "variables/variables.index").exists() == has_variables
    assert ab.Session(ab.load(saved)).signature()
    assert not list(saved.glob(".anabranch*"))


def test_an_asset_replaces_only_an_asset(saved, double, tmp_path):
    double.save(out := tmp_path / "out")
    (out / "assets").mkdir()
    (out / "assets/words.txt").write_text("mine")
    with pytest.raises(ab.Error, match="an asset would replace"):
        ab.load(saved).save(out)
    (out / "assets/words.txt").unlink()
    ab.load(saved).save(out)
    (out / "assets/words.txt").write_text("outdated")
    ab.load(saved).save(out)
    assert (out / "assets/words.txt").read_text() == "river\nbranch\n"


def test_what_is_replaced_keeps_its_mode(saved, double, tmp_path):
    double.save(graph := tmp_path / "graph.pb")
    graph.chmod(0o400)
    for path in [saved, *saved.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    double.save(graph)
    ab.load(saved).save(saved)
    assert mode(graph) == 0o400
    assert {mode(path) for path in [saved, *saved.rglob("*")]} == {0o600, 0o700}


@pytest.mark.parametrize("suffix", [".pb", ""])
def test_a_destination_that_is_a_link_stays_one(suffix, double, tmp_path):
    (link := tmp_path / f"latest{suffix}").symlink_to(f"first{suffix}")
    for _ in range(2):
        double.save(link)
        assert link.is_symlink() and ab.load(tmp_path / f"first{suffix}")


def test_links_within_a_folder_are_not_written_through(saved, double, tmp_path):
    (out := tmp_path / "out").mkdir()
    before = contents(saved)
    for name in ("saved_model.pb", "variables"):
        (out / name).symlink_to(saved / name)
    for model in (double, ab.load(saved)):
        with pytest.raises(ab.Error, match="link"):
            model.save(out)
    (out / "variables").unlink()
    double.save(out)
    assert contents(saved) == before


def test_no_output_replaces_an_input(saved, double, fails, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("graph.pb", "other.pb"):
        double.save(name)
    np.savez("x.npz", x=1.0)
    os.symlink("graph.pb", "link.dot")
    os.symlink("saved", "alias")
    before = contents(tmp_path)
    for arguments in [
        "run graph.pb -i x=1 -o link.dot",
        "run graph.pb -i x.npz -o x.npz",
        "run graph.pb -i x=x.npz -o saved/../x.npz",
        "run saved -i row=1 -o alias/variables/variables.index",
        "run saved/saved_model.pb -i row=1 -o saved/assets/words.txt",
        "draw graph.pb link.dot",
        "convert link.dot graph.pb --optimize",
        "convert saved alias --freeze",
    ]:
        fails(arguments.split(), "which the command reads")
    assert contents(tmp_path) == before
    for _ in range(2):
        assert (
            _native.command(["anabranch", "run", "saved", "-i", "row=1", "-o", "saved/y.npz"]) == 0
        )


def test_a_string_is_not_cut_short(fails, tmp_path):
    (graph := tmp_path / "graph.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }'
    )
    fails(["run", graph, "-i", r'x=["a", "b\u0000"]', "-f", "x", "-o", tmp_path / "y"], "zero byte")
    assert not (tmp_path / "y").exists()


@pytest.mark.parametrize(
    "fun, value", [(lambda x: x * 2, "[1, 2]"), (anp.sqrt, "-1"), (lambda x: x[None][:0], "1")]
)
def test_verifying_nothing_is_a_failure(fun, value, fails, tmp_path):
    ab.export(lambda x: fun(x), 1.0).save(graph := tmp_path / "graph.pb")
    fails(
        ["convert", graph, tmp_path / "out.pb", "--verify", "-i", f"x={value}"], "nothing to comp"
    )
    assert not (tmp_path / "out.pb").exists()
