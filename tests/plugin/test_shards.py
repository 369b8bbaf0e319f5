import pytest

from paperclaims.cli import main

CLAIMS = """
@claim("p.c", kind="method")
@pytest.mark.parametrize("cell", range(5))
def test_it(evidence, cell):
    if os.environ.get("STOP"):
        pytest.exit("interrupted")
    lost = int(os.environ.get("LOST", 0)) * (cell == 3)
    evidence.rate("r", {n: n >= lost + cell for n in range(100)}, better="higher").above(0.5)
"""


@pytest.fixture
def shard(project):
    project.write(CLAIMS)
    return lambda index, *more, out=None: project.run(
        f"--claims-shard={index}", f"--claims-out={out or 's' + index[0]}", *more
    )


def test_merged_shards_equal_one_run_and_can_be_gated(project, shard, monkeypatch, capsys):
    project.run()
    assert shard("1/2").ret == shard("2/2").ret == 0
    assert (len(project.rows("s1")), len(project.rows("s2"))) == (3, 2)
    assert main(["merge", "s2", "s1", "--out=merged", "--save-baseline=base"]) == 0
    merged, whole = (
        [row | {"seconds": 0} for row in project.rows(f).values()]
        for f in ("merged", "claims-results")
    )
    assert merged == whole
    monkeypatch.setenv("LOST", "20")
    assert [shard(index, "--claims-baseline=base").ret for index in ("1/2", "2/2")] == [0, 1]
    assert main(["merge", "s1", "s2", "--out=merged", "--baseline=base"]) == 1
    assert "p.c[3]: r worsened" in capsys.readouterr().out


def test_an_empty_shard_is_not_a_failure(shard):
    assert shard("9/9").ret == 0


def test_merge_refuses_incomplete_or_mismatched_shards(project, shard, monkeypatch, capsys):
    shard("1/2")
    shard("2/2", "--claims-seed=1", out="seeded")
    shard("2/2", "-k", "not 4", out="fewer")
    shard("2/3", out="third")
    project.run()
    monkeypatch.setenv("STOP", "1")
    shard("2/2", out="stopped")
    capsys.readouterr()
    for others, said in [
        ([], "shard 2/2 is missing"),
        (["s1"], "given twice"),
        (["seeded"], "in its seed"),
        (["fewer"], "selection of claims"),
        (["third"], "number of shards"),
        (["stopped"], "is incomplete"),
        (["claims-results"], "is not a shard"),
        (["absent"], "cannot read"),
    ]:
        assert main(["merge", "s1", *others, "--out=merged"]) == 4
        assert said in capsys.readouterr().err
    assert not (project.path / "merged").exists()
