from hypothesis import given
from hypothesis import strategies as st

from paperclaims import Dataset


def items(rows, seed=0):
    return Dataset("d", ["text", "label"], lambda _: rows).items(None, seed=seed)


SORTED = [{"text": f"text {n}", "label": "ab"[n >= 500]} for n in range(1000)]


def test_fault_30_a_subset_is_a_seeded_sample_of_the_whole_file():
    sample = items(SORTED).sample(50)
    assert 15 <= sum(item.label == "a" for item in sample) <= 35
    assert sample.ids == items(SORTED).sample(80).ids[:50] != items(SORTED, seed=1).sample(50).ids


def test_fault_30_ids_and_order_survive_shuffling_the_file():
    assert list(items(SORTED[::-1])) == list(items(SORTED))


def test_a_split_has_its_proportions_and_grows_with_the_sample():
    small, large = (items(SORTED).sample(count).split(1, 3) for count in (100, 200))
    assert [len(part) for part in small] == [25, 75]
    assert small[0].ids == large[0].ids[:25]


@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.booleans(), st.none() | st.integers(0, 6)),
        min_size=1,
        max_size=30,
    )
)
def test_fault_31_no_duplicate_or_group_mate_is_on_both_sides(drawn):
    rows = [
        {
            "id": index,
            "text": f"WHAT  is {n}?" if loud else f"what is {n}",
            "label": "a",
            "group": group,
        }
        for index, (n, loud, group) in enumerate(drawn)
    ]
    left, right = (
        [drawn[int(i.partition("/")[2])] for i in part.ids] for part in items(rows).split(1, 1)
    )
    assert len(left) + len(right) == len(drawn)
    assert not {row[0] for row in left} & {row[0] for row in right}
    assert not {row[2] for row in left} & {row[2] for row in right} - {None}


def test_fault_31_another_datasets_duplicates_can_be_dropped():
    assert [
        item.text
        for item in items(SORTED[:3]).apart_from(
            items([{"text": "Text 1.", "label": "b"}, SORTED[0]])
        )
    ] == ["text 2"]


def test_fault_35_a_datasets_duplicates_and_basis_reach_the_verdict(project):
    project.write("""
        from paperclaims import Dataset, dataset_fixture
        rows = lambda _: [{"text": f"text {n % 3}"} for n in range(60)]
        data = dataset_fixture(Dataset("copies", ["text"], rows, basis="stand_in", sensitive=True))
        @claim("p.c", kind="method")
        def test_it(data, evidence):
            evidence.rate("r", {item.id: True for item in data}).above(0.5)
    """)
    assert "60 in 3 clusters" in project.run().text
    row = project.rows()["p.c copies"]
    assert (row["verdict"], row["basis"]) == ("inconclusive", "stand_in")
    assert "text 1" not in (project.path / "claims-results" / "samples.jsonl").read_text()
