"""A model reads only its own files and writes none, unless folders are granted."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

import anabranch as ab

v1, ops = tf.compat.v1, tf.raw_ops
ENTRY = {"tensor_names": ["w"], "shape_and_slices": [""]}


@pytest.fixture(autouse=True)
def no_grants(monkeypatch):
    monkeypatch.delenv("ANABRANCH_ALLOW_FILES", raising=False)


@pytest.fixture
def private(tmp_path):
    (folder := tmp_path / "private").mkdir()
    (folder / "words").write_text("secret\n")
    ops.SaveV2(prefix=f"{folder}/mine", tensors=[tf.constant(1.0)], **ENTRY)
    return folder


@pytest.fixture
def home(tmp_path):
    """A folder with a graph whose nodes, named after their ops, open the file `path`."""
    with tf.Graph().as_default() as graph:
        path, to = (v1.placeholder(tf.string, (), name) for name in ("path", "to"))
        ops.ReadFile(filename=path, name="ReadFile")
        ops.RestoreV2(prefix=path, dtypes=[tf.float32], name="RestoreV2", **ENTRY)
        ops.SaveV2(prefix=path, tensors=[tf.constant(2.0)], name="SaveV2", **ENTRY)
        ops.MergeV2Checkpoints(
            checkpoint_prefixes=[path],
            destination_prefix=to,
            allow_missing_files=True,
            name="MergeV2Checkpoints",
        )
        ops.InitializeTableFromTextFileV2(
            table_handle=ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64),
            filename=path,
            key_index=-2,
            value_index=-1,
            name="InitializeTableFromTextFileV2",
        )
    tf.io.write_graph(graph, str(tmp_path / "home"), "graph.pb", as_text=False)
    return tmp_path / "home"


@pytest.fixture
def saved(fixtures, tmp_path):
    return shutil.copytree(fixtures / "session_model", tmp_path / "saved")


def run(model, op, path, to="", **options):
    feeds = {"path": os.fsencode(path), "to": os.fsencode(to or path)}
    ab.Session(model, **options).run([], feeds, [op])


def refused(work, *parts):
    with pytest.raises(ab.Error) as caught:
        work()
    assert caught.value.code == "PermissionDenied"
    for part in (*parts, "allow_files", "--allow-files", "ANABRANCH_ALLOW_FILES"):
        assert str(part) in str(caught.value)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("engine", ["native", "interpreter"])
@pytest.mark.parametrize(
    "op, name",
    [
        ("ReadFile", "words"),
        ("InitializeTableFromTextFileV2", "words"),
        ("RestoreV2", "mine"),
        ("SaveV2", "mine"),
        ("MergeV2Checkpoints", "mine"),
    ],
)
def test_each_op_needs_a_grant_by_any_way_out(op, name, engine, home, private, monkeypatch):
    model, before = ab.load(home / "graph.pb"), contents(private)
    (home / "assets").symlink_to(private)
    for folder in (private, home / ".." / "private", home / "assets"):
        refused(lambda: run(model, op, folder / name, engine=engine), op, folder / name)  # noqa: B023
    for other in (home, str(private)[:-1]):
        refused(lambda: run(model, op, private / name, allow_files=other), f"folder {private} ")  # noqa: B023
    assert contents(private) == before

    for grant in ([home, private], private, "/"):
        run(model, op, private / name, engine=engine, allow_files=grant)
    monkeypatch.setenv("ANABRANCH_ALLOW_FILES", f"{home}{os.pathsep}{private}")
    run(model, op, private / name, engine=engine)
    assert contents(private).keys() == before.keys()


def test_a_graph_file_reads_only_the_visible_files_beside_it(home):
    model = ab.load(home / "graph.pb")
    for name in ("words", "assets/words", ".netrc", "letters/words"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("a")
    os.mkfifo(home / "pipe")
    for name in ("words", "assets/words"):
        run(model, "ReadFile", home / name)
    for name in (".netrc", "letters/words", "pipe"):
        refused(lambda: run(model, "ReadFile", home / name))  # noqa: B023
    refused(lambda: run(model, "SaveV2", home / "new"))
    refused(lambda: run(pickle.loads(pickle.dumps(model)), "ReadFile", home / "words"))


def test_a_grant_is_not_left_by_a_link_or_a_merge(home, private):
    model, before = ab.load(home / "graph.pb"), contents(private)
    (home / "new.index").symlink_to(private / "planted")
    refused(lambda: run(model, "SaveV2", home / "new", allow_files=home), private / "planted")
    refused(
        lambda: run(model, "MergeV2Checkpoints", private / "mine", home / "a", allow_files=home)
    )
    reader = ab.load(home / "graph.pb", allow_files=private)
    refused(lambda: run(reader, "SaveV2", private / "mine"))
    run(
        model, "MergeV2Checkpoints", private / "mine", home / "../private/mine", allow_files=private
    )
    assert contents(private).keys() == before.keys()


def test_an_empty_path_grants_nothing(home, private, monkeypatch):
    monkeypatch.chdir(private)
    monkeypatch.setenv("ANABRANCH_ALLOW_FILES", os.pathsep)
    model = ab.load(home / "graph.pb")
    refused(lambda: run(model, "ReadFile", "words"), private / "words")
    with pytest.raises(ab.Error, match="empty path"):
        ab.Session(model, allow_files=[""])


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_asset_outside_is_not_copied(is_nested, saved, private, tmp_path):
    (asset := saved / "assets/words.txt").unlink()
    if is_nested:
        asset.mkdir()
    (asset / "inner" if is_nested else asset).symlink_to(private / "words")
    model = ab.load(saved)
    refused(lambda: pickle.dumps(model), "pickling", private)
    refused(lambda: model.save(tmp_path / "copy"), "saving", private)
    assert not (tmp_path / "copy").exists()
    assert b"secret" in pickle.dumps(ab.load(saved, allow_files=private))


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/*.data-00000*", "assets/*"]
)
def test_a_folder_of_links_is_told_what_to_grant(name, saved, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    [file] = saved.glob(name)
    file.symlink_to(os.path.relpath(file.rename(blobs / "0a1b"), file.parent))
    refused(lambda: ab.Session(ab.load(saved)), f"grant the folder {blobs} ")
    session = ab.Session(ab.load(saved, allow_files=[blobs]))
    assert session.signature("lookup")(word=["branch"])["ids"].tolist() == [1]


def test_the_command_takes_grants(home, private):
    def command(*arguments):
        full = [sys.executable, "-m", "anabranch", *arguments, "-i", f"path={private}/words"]
        return subprocess.run(full, capture_output=True, text=True)

    graph = home / "graph.pb"
    verify = ["convert", graph, home / "out.pb", "--verify", "--keep", "ReadFile"]
    for arguments in (["run", graph, "-f", "ReadFile"], verify):
        assert "ReadFile may not read" in command(*arguments).stderr
        assert command(*arguments, "--allow-files", private).returncode == 0
