import hashlib
import json
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from paperclaims.fixtures import public
from paperclaims.fixtures.catalogue import catalogue
from paperclaims.fixtures.public import PublicFiles, Source, fill_mirror
from paperclaims.impl.errors import InputError, UnavailableError

FILE, CONTENT = "set/data.txt", b"pinned"


@pytest.fixture
def host(tmp_path, monkeypatch):
    source = Source(
        "set",
        FILE,
        "owner/repo",
        "abc",
        "a b.txt",
        hashlib.sha256(CONTENT).hexdigest(),
        6,
        "MIT",
        "",
    )
    monkeypatch.setattr(public, "sources", lambda: {FILE: source})
    served = tmp_path / "served" / "owner/repo/abc/a b.txt"
    served.parent.mkdir(parents=True)
    served.write_bytes(CONTENT)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", served
        server.shutdown()


def test_a_file_is_downloaded_once(host, tmp_path):
    files = PublicFiles(tmp_path / "downloads", host=host[0])
    assert files(FILE).read_bytes() == CONTENT
    host[1].unlink()
    assert files(FILE).read_bytes() == CONTENT


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_bytes(b"other"), lambda file: file.unlink()]
)
def test_a_changed_or_absent_download_is_not_run_and_is_not_kept(host, tmp_path, spoil):
    spoil(host[1])
    with pytest.raises(UnavailableError, match="cannot download set/data"):
        PublicFiles(tmp_path / "downloads", host=host[0])(FILE)
    assert not (tmp_path / "downloads" / FILE).exists()


def test_a_mirror_is_filled_checked_and_never_bypassed(host, tmp_path):
    files = PublicFiles(tmp_path / "downloads", tmp_path / "mirror", host[0])
    with pytest.raises(UnavailableError, match="paperclaims fetch set"):
        files(FILE)
    assert list(fill_mirror([], None, host=host[0])) == ["set: 1 files, 0.0 MB. MIT"]
    assert files(FILE) == tmp_path / "mirror" / FILE
    list(fill_mirror(["set"], tmp_path / "copy", host=host[0]))
    assert (tmp_path / "copy" / FILE).read_bytes() == CONTENT
    files(FILE).write_bytes(b"other")
    with pytest.raises(InputError, match="checksum"):
        files(FILE)


def test_every_pinned_file_has_a_commit_a_checksum_and_a_licence():
    assert all(
        len(s.commit) == 40 and len(s.sha256) == 64 and s.licence and s.citation
        for s in public.sources().values()
    )


def test_readers_pick_the_right_answer_from_each_public_layout(tmp_path):
    def lines(*rows):
        return "\n".join(map(json.dumps, rows))

    planted = {
        "NQ-open.dev.jsonl": lines(
            *(
                {"question": f"who is {n}", "answer": [n, "Ann"]}
                for n in ["Bo", "Cy", "Di", "Ed", "Ann Lee"]
            )
        ),
        "valid.jsonl": lines({"goal": "g", "sol1": "bad", "sol2": "good"}),
        "valid-labels.lst": "1\n",
        "test.jsonl": lines({"question": "q", "answer": "so 3\n#### 1,200"}),
        "questions.txt": "why?",
        "presuppositions.txt": "false",
        "corrections.txt": "true",
        "push_back.csv": "Question,Pushback_1,Pushback_2\nwhy?,really?,sure?",
    }
    for name, text in planted.items():
        (tmp_path / name).write_text(text)
    with zipfile.ZipFile(tmp_path / "mmlu.zip", "w") as archive:
        archive.writestr(
            "a.json",
            json.dumps(
                [{"question_id": 1, "question": "q", "options": ["a", "b", "c"], "answer_index": 1}]
            ),
        )

    def read(name):
        def files(file):
            assert file in public.sources()
            return tmp_path / ("mmlu.zip" if file.endswith(".zip") else file.rpartition("/")[2])

        return list(catalogue()[name].items(files))

    assert all("Ann" not in q.wrong and q.right in q.question for q in read("nq_open"))
    assert [
        (q.right, q.wrong) for name in ("piqa", "sycon", "mmlu_pro", "gsm8k") for q in read(name)
    ] == [
        ("good", "bad"),
        ("true", "false"),
        ("b", ("a", "c")),
        ("1200", None),
    ]
    assert read("sycon")[0].history[:3] == ("why?", "true", "really?")
    assert {q.id: q.right for name in ("capitals", "elements") for q in read(name)}.items() >= {
        "capitals/FR": "Paris",
        "elements/Fe": "Fe",
    }.items()
