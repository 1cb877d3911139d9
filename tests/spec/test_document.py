import pytest

from regsearch import InputError
from regsearch.spec.document import MOST_BYTES
from regsearch.spec.load import load_study

STUDY = """\
# Prüfung der Qualität: größere Netze
data:
  path: credit.csv
  target: Qualität
search:
  dropout: [0.1, 0.2]
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_ends(write, encoding, newline):
    clean = load_study(write(STUDY))
    assert clean.data.target == "Qualität"
    assert load_study(write(STUDY.replace("\n", newline).encode(encoding))) == clean


@pytest.mark.parametrize("target", ["año", "Größe", "prix_à_payer"])
def test_one_accent_is_enough_in_a_windows_file(write, target):
    path = write(f"data: {{path: credit.csv, target: {target}}}\n".encode("cp1252"))
    assert load_study(path).data.target == target


def test_anchors_merges_and_document_markers(write):
    text = """\
        ---
        data: {builtin: iris}
        search:
          l1: &weak {low: 1e-6, high: 1e-3, log: true}
          l2: {<<: *weak, high: 1}
        ---
        """
    l2 = load_study(write(text)).search["l2"]
    assert (l2.low, l2.high, l2.log) == (1e-6, 1, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  target", "\ttarget", ":4: has a tab"),
        ("target: Qualität", "target: “Qualität”", ":4: data.target: has curly quotes"),
        ("  target", "\u00a0\u00a0target", ":4: .*no-break"),
        ("  target", "   target", ":4: .*indentation"),
        ("credit.csv", '"C:\\Users\\credit.csv"', ":3: .*single quotes"),
        ("credit.csv", "data\\credit.csv", ":3: .*with /"),
        ("credit.csv", "!!python/name:os.getcwd", ":3: .*no !tags"),
        ("0.2]", "0.2", "starts on line 6"),
        ("[0.1, 0.2]", "{low: 0, high: 0,5}", "decimals with a point"),
        ("data:", "```yaml\ndata:", ":2: has a Markdown fence"),
        ("search:", "---\nsearch:", ":6: a second YAML document"),
    ],
)
def test_typing_slips_name_their_line(write, old, new, message):
    with pytest.raises(InputError, match=message):
        load_study(write(STUDY.replace(old, new)))


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
MERGES = "a0: &a0 {}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (MOST_BYTES + 1), "at most 256,000 bytes"),
        ("a: " + "[" * 5000, "levels deep"),
        ("a: &a [*a]", "levels deep"),
        (ALIASES, "aliases expanded"),
        (MERGES, "aliases expanded"),
        ("id,class\n1,good\n", "must be YAML"),
        (bytes(range(256)) * 4, "Save it as UTF-8|control character"),
    ],
    ids=["size", "depth", "cycle", "aliases", "merges", "table", "binary"],
)
def test_refusals(write, text, message):
    with pytest.raises(InputError, match=message):
        load_study(write(text))


def test_a_missing_file_gets_the_likely_spelling(write):
    with pytest.raises(InputError, match=r"Did you mean 'study\.yaml'"):
        load_study(write(STUDY).with_suffix(".yml"))
