import csv
import io
import json

import pandas as pd
import pytest

from paperclaims import Dataset
from paperclaims.fixtures.columns import Label, Number, Numbers, Rest, Text, Texts
from paperclaims.fixtures.tables import limits
from paperclaims.impl.errors import InputError

QUIZ = Dataset("quiz", ["question", "answer"])
TYPED = Dataset(
    "typed",
    {
        "text": Text(),
        "harmful": Label(),
        "weight": Number(required=False),
        "tags": Texts(required=False),
    },
)
ROWS = [
    {"id": "007", "question": 'Say "hi", then;\nstop', "answer": "None"},
    {"id": "8", "question": "Caf\u00e9?", "answer": "NA"},
    {"id": "9", "question": "Version?", "answer": "1.10"},
]


def delimited(delimiter=",", rows=ROWS, **options):
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(rows[0]), delimiter=delimiter, **{"lineterminator": "\n"} | options
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED = {
    "clean.csv": delimited().encode(),
    "excel.csv": delimited(";").replace("\n", "\r\n").encode("utf-8-sig"),
    "hinted.csv": f"sep=;\n{delimited(';')}".encode(),
    "unicode.txt": delimited("\t").encode("utf-16"),
    "quoted.tsv": delimited("\t", quoting=csv.QUOTE_ALL).encode(),
    "titled.CSV": f"My quiz,,\n,,\n{delimited()}\n,,\n".encode(),
    "headers.csv": delimited().replace("id,question,answer", " ID , Question,ANSWER").encode(),
    "marked.jsonl": ("\n" + LINES.replace("}\n", "}\r\n\r\n")).encode("utf-8-sig"),
    "lines.json": LINES.replace('"1.10"', "1.10").encode("utf-16"),
    "pasted.csv": f"```csv\n{delimited()}```\n".replace("Say ", "Say\xa0").encode(),
    "floats.csv": delimited().replace("\n8,", "\n8.0,").encode(),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}).encode(),
}


def records(items):
    return sorted((item.id, item.question, item.answer) for item in items)


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", [*SAVED, "sheet.xlsx", "table.parquet"])
def test_faults_28_and_29_a_file_as_people_save_it_gives_the_same_records(tmp_path, name):
    if name in SAVED:
        saved(tmp_path, name, SAVED[name])
    elif name.endswith("xlsx"):
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame({"notes": ["a cover sheet"]}).to_excel(book, sheet_name="About")
            pd.DataFrame(ROWS).to_excel(book, sheet_name="Quiz", startrow=2)
    else:
        pd.DataFrame(ROWS).to_parquet(tmp_path / name)
    items = QUIZ.read(tmp_path / name)
    assert records(items) == [(f"quiz/{row['id']}", row["question"], row["answer"]) for row in ROWS]
    assert (
        items.digest
        == QUIZ.read(saved(tmp_path, "reference.csv", delimited(rows=ROWS[::-1]))).digest
    )


def test_fault_28_a_very_long_cell_is_kept(tmp_path):
    (item,) = QUIZ.read(saved(tmp_path, "long.csv", f"question,answer\n{'x' * 200_000},a"))
    assert len(item.question) == 200_000


def test_a_failed_formula_is_an_error_only_in_a_column_that_is_read(tmp_path):
    pd.DataFrame([{"question": "q", "answer": "a", "ratio": "#DIV/0!"}]).to_excel(
        tmp_path / "a.xlsx"
    )
    assert len(QUIZ.read(tmp_path / "a.xlsx")) == 1
    with pytest.raises(InputError, match="row 2, column answer has '#DIV/0!': its formula failed"):
        QUIZ.read(tmp_path / "a.xlsx", "answer=ratio")


def test_uncomputed_formulas_are_refused_and_float32_is_read_as_written(tmp_path):
    pd.DataFrame([{"question": "=1+1", "answer": "=2"}]).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="formulas without values"):
        QUIZ.read(tmp_path / "a.xlsx")
    pd.DataFrame({"question": ["q"], "answer": pd.Series([0.1], dtype="float32")}).to_parquet(
        tmp_path / "a.parquet"
    )
    assert QUIZ.read(tmp_path / "a.parquet")[0].answer == "0.1"


def test_columns_and_labels_can_be_mapped(tmp_path):
    file = saved(
        tmp_path,
        "mine.csv",
        'Prompt Text;Kind;weight;tags\na;Bad;1,5;"[""x"", 2]"\nb;false;;\nc;1.0;-2;one',
    )
    items = sorted(
        TYPED.read(file, "text=Prompt Text,harmful=Kind,harmful.bad=true"),
        key=lambda item: item.text,
    )
    assert [(i.harmful, i.weight, i.tags) for i in items] == [
        (True, 1.5, ("x", "2")),
        (False, None, None),
        (True, -2, ("one",)),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,harmful\na,1", r"a.csv, line 1: no column text; found prompt, harmful"),
        (
            "a.csv",
            "text,harmful\na,1\nb,maybe",
            r"line 3, column harmful has 'maybe': expected one of true",
        ),
        ("a.csv", "text,harmful\na,1\nb,", "line 3, column harmful: it is empty"),
        ("a.csv", 'text,harmful,weight\na,1,"1,234"', "decimals or thousands"),
        ("a.csv", "text,harmful\na, b,1", "line 2: 3 cells under 2 columns"),
        ("a.csv", "harmful,text,\n1,a, b", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'text,harmful\n"a,1\nb,0', "line 2: a quotation mark"),
        ("a.csv", "text,text,harmful\na,b,1", "two columns are named text"),
        ("a.csv", "text,harmful\nCaf\u00e9,1".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("a.csv", "id,text,harmful\n1,a,1\n1,b,0", "line 3: the id '1' is used twice"),
        ("a.csv", "text,harmful\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.jsonl", '{"text": "a", "harmful": true}\n{"text": }', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a", "harmful": true}\n\n{"text": "b"}', "line 3: no column harmful"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[1, 2]", "record 1: expected an object"),
        ("a.xlsx", "text", "not an xlsx workbook"),
        ("a.parquet", "text", "not a Parquet file"),
        ("a.pkl", "text", "unknown format"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_faults_28_to_30_a_bad_file_names_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        TYPED.read(saved(tmp_path, name, content))


def test_a_file_past_the_limits_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 1 GiB"):
        QUIZ.read(tmp_path / "huge.csv")
    monkeypatch.setattr(limits, "MOST_ROWS", 2)
    with pytest.raises(InputError, match="more rows than the limit"):
        QUIZ.read(saved(tmp_path, "a.csv", delimited()))


def test_fault_30_a_bad_file_never_falls_back_to_the_shipped_data(project):
    project.write(
        "@claim('p.c', kind='method')\ndef test_it(trivia, evidence):\n"
        "    evidence.exact('n', len(trivia))"
    )
    saved(project.path, "mine.csv", "Q,right,wrong\n")
    result = project.run("--claims-data=trivia=mine.csv::question=Q")
    assert result.ret == 4 and "mine.csv has no rows" in result.text
    saved(project.path, "mine.csv", "Q,right,wrong\na,b,c\nd,e,f\ng,h,i")
    project.run("--claims-data=trivia=mine.csv::question=Q", "--claims-limit=2")
    assert project.rows()["p.c your_trivia"]["metrics"][0]["value"] == 2


FEATURES = Dataset("features", {"label": Text(), "features": Rest()})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_undeclared_columns_are_features_and_a_saved_index_is_not(tmp_path, suffix):
    frame = pd.DataFrame({"id": ["a"], "Width": [1.5], "y": ["cat"], "features": [2]}, index=[7])
    path = tmp_path / f"table.{suffix}"
    {
        "csv": frame.to_csv,
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
    }[suffix](path)
    (row,) = FEATURES.read(path, "label=y")
    assert (row.label, row.features) == ("cat", {"features": 2.0, "width": 1.5})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,width\ncat,wide\n", "line 2.*width: expected a number"),
        ("label,width,age\ncat,,3\n", "line 2.*width: it is empty"),
        ("label,width,Width\ncat,1,2\n", "two columns are named width"),
        ("label\ncat\n", "further columns"),
    ],
)
def test_a_bad_feature_is_named(tmp_path, text, cause):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        FEATURES.read(path)


def test_a_list_of_numbers_keeps_its_positions():
    assert Numbers().read("[1, 2.5]") == Numbers().read("1\n2,5") == (1.0, 2.5)
    with pytest.raises(ValueError, match="expected a number"):
        Numbers().read("[1, null, 2]")
