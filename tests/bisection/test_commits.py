"""Listing and exporting commits, from real repositories."""

import pytest

from tests.bisection.repository import Repository, state_of
from tracefleet import InputError
from tracefleet.batches.drivers.commits import commits_of, export


@pytest.fixture
def repo(shell):
    return Repository(shell)


def files(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_range_follows_first_parents_from_the_fork(repo):
    fork = repo.commit("fork")
    repo.git("switch", "-c", "topic")
    first = repo.commit("größer\rund\tso")
    repo.git("switch", "main")
    main = repo.commit("main moves on")
    repo.git("switch", "topic")
    repo.git("merge", "main", "-m", "merge")
    last = repo.commit("")
    commits, notes = commits_of(repo.path, "main..")
    assert [c.subject for c in commits] == ["fork", "größer\rund\tso", "merge", ""]
    assert (commits[2].parents, commits[3].id) == ([first, main], last)
    assert notes == [f"the search starts at {fork[:12]}, where HEAD branched off main"]
    assert commits_of(repo.path, f"{fork}..topic") == (commits, [])


@pytest.mark.parametrize(
    ("span", "complaint"),
    [
        ("main", "write it as GOOD..BAD"),
        ("main~1...main", "write it as GOOD..BAD"),
        ("mian..main", "there is no commit 'mian'"),
        ("--all..main", "there is no commit '--all'"),
        ("main..main~1", "the older one goes first"),
        ("other..main", "share no history"),
    ],
)
def test_a_bad_range_is_named(repo, span, complaint):
    repo.commit("one"), repo.commit("two")
    repo.git("switch", "--orphan", "other")
    repo.commit("apart")
    with pytest.raises(InputError, match=complaint):
        commits_of(repo.path, span)


def test_a_folder_that_is_no_repository_is_named(tmp_path):
    with pytest.raises(InputError, match="not a git repository"):
        commits_of(tmp_path, "a..b")


def test_an_export_is_the_whole_commit_and_leaves_the_repository_alone(repo, tmp_path):
    content = {"a": "old", "bench/b": "b", ".gitattributes": "bench export-ignore"}
    old = repo.commit("one", content)
    repo.commit("two", {"a": "new", "src/c": "c"})
    repo.git("sparse-checkout", "set", "src")
    repo.git("config", "core.splitIndex", "true")
    (repo.path / "a").write_text("edited")
    hook = repo.shell.write("repo/.git/hooks/post-index-change", f"#!/bin/sh\ntouch {repo.path}/x")
    hook.chmod(0o755)
    before = state_of(repo.path)
    assert export(repo.path / "src", old, tmp_path / "out") == []
    assert files(tmp_path / "out") == content
    assert state_of(repo.path) == before

    repo.git("clone", "--bare", ".", tmp_path / "bare")
    export(tmp_path / "bare", old, tmp_path / "again")
    assert files(tmp_path / "again") == content


def test_only_links_within_the_commit_travel(repo, tmp_path):
    (tmp_path / "mine").write_text("not the commit's")
    links = {"inside": "a", "outside": tmp_path / "mine", "up": "../mine", "no": "x", "loop": "."}
    for name, target in links.items():
        (repo.path / name).symlink_to(target)
    notes = export(repo.path, repo.commit("links", {"a": "a"}), tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a", "inside"]
    assert len(notes) == 4


def test_a_submodule_comes_at_the_commit_that_was_recorded(repo, tmp_path):
    inner = Repository(repo.shell, "repo/lib")
    inner.commit("one", {"a": "old"})
    old = repo.commit("with lib")
    inner.commit("two", {"a": "new"})
    assert export(repo.path, old, tmp_path / "out") == []
    assert files(tmp_path / "out") == {"lib/a": "old"}
    inner.path.rename(tmp_path / "away")
    assert "lib is left empty" in export(repo.path, old, tmp_path / "without")[0]
