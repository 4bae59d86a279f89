"""The operators on text, against ONNX Runtime and Python's own strings."""

import itertools
import random
import sys

import numpy as np
import pytest

import intaglio as ig
from helpers import one_node, run, run_in_onnxruntime


def strings(values):
    return np.array(values, object)


def results(op, x, engine=run, outputs=("y",), **attributes):
    feeds = {"x": x if isinstance(x, np.ndarray) else strings(x)}
    return [y.tolist() for y in engine(one_node(op, feeds, outputs=outputs, **attributes), feeds)]


def test_concat_broadcasts():
    feeds = {"a": strings([["a"], ["é"]]), "b": strings(["", "\0", "x" * 40])}
    assert run(one_node("StringConcat", feeds), feeds)[0].tolist() == (feeds["a"] + feeds["b"]).tolist()


@pytest.mark.parametrize("delimiter", ["", ",", ", ", "é"])
@pytest.mark.parametrize("maxsplit", [None, 0, 1, 2])
def test_split(delimiter, maxsplit):
    x = [["", "  ", " a  b c d ", "a,"], [",", "a, b,, c", "éaéé", "abc"]]
    options = {"outputs": ("y", "z"), "delimiter": delimiter, "maxsplit": maxsplit}
    assert results("StringSplit", x, **options) == results("StringSplit", x, run_in_onnxruntime, **options)


def test_split_follows_the_data_in_one_session():
    session = ig.InferenceSession(one_node("StringSplit", {"x": strings([""])}, outputs=("y", "z")))
    for text in ("a b", "c\td", "e\nf  g", "h i"):
        assert session.run(["y"], {"x": strings([text])})[0].tolist() == [text.split()]


@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper)])
def test_the_case_of_every_character(action, change):
    characters = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isprintable() and len(change(c)) == 1]
    (found,) = results("StringNormalizer", ["".join(characters)], case_change_action=action, locale="tr_TR")
    assert found == ["".join(map(change, characters))]


def test_stopwords():
    x = [["Été", "été", "", "l'été", "ß"]]
    assert results("StringNormalizer", x, stopwords=["ÉTÉ"], case_change_action="UPPER") == [[["", "L'ÉTÉ", "ß"]]]
    assert results("StringNormalizer", x, stopwords=["été", "ß"], is_case_sensitive=1) == [[["Été", "", "l'été"]]]
    assert results("StringNormalizer", ["a", "A"], stopwords=["a"]) == [[""]]
    with pytest.raises(ig.Error, match=r"\[C\] or \[1, C\]"):
        results("StringNormalizer", [["a"], ["b"]])


def matches(pattern, texts, engine=run):
    return results("RegexFullMatch", texts, engine, pattern=pattern)[0]


def test_random_patterns_agree_with_re2():
    atoms = r"""a b A é . \n \d \W \s [ab] [^a] [^\W1] []a] [a-] [[:upper:]] [[:^alpha:]] \pL \p{Lu} \P{Ll} \p{^N}
        \x61 \x{E9} \141 \- \Qa-\E \b \B ^ $ \A \z () { a{,2} k [J-L]"""
    repeats = ["*", "+", "?", "*?", "{2}", "{0}", "{0,2}", "{1,}", "{2,}", "{1,3}?", *[""] * 10]
    groups = ["(", "(?:", "(?i:", "(?s:", "(?m:", "(?i-s:", "((?i)"]
    rng = random.Random(0)

    def pattern(depth):
        def piece():
            is_group = depth and rng.random() < 0.5
            return (
                f"{rng.choice(groups)}{pattern(depth - 1)})" if is_group else rng.choice(atoms.split())
            ) + rng.choice(repeats)

        return "|".join("".join(piece() for _ in range(rng.randint(0, 2))) for _ in range(rng.randint(1, 3)))

    letters = "abAéÉ1-\n\N{KELVIN SIGN}"
    texts = ["".join(each) for length in range(4) for each in itertools.product(letters, repeat=length)]
    for each in filter(None, (pattern(2) for _ in range(200))):
        assert matches(each, texts) == matches(each, texts, run_in_onnxruntime), each


def test_matching_neither_backtracks_nor_recurses():
    texts = ["a" * 300_000, "a" * 300_000 + "b"]
    assert matches("(?P<all>(a*)*|(a|aa)+)b", texts) == [False, True]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", r"\) is missing"),
        ("a)", r"has no \("),
        ("[a", "] is missing"),
        ("a\\", "ends too early"),
        ("a**", "nothing to repeat"),
        ("|+", "nothing to repeat"),
        ("[b-a]", "wrong order"),
        ("a{2,1}", "wrong order"),
        ("[[:vowel:]]", "no class"),
        (r"(a)\1", "backreferences"),
        ("(?=a)", "lookaround"),
        ("(?x)", "flag"),
        (r"\x{110000}", "no valid code"),
        (r"\C", r"escape \\C"),
        (r"\p{Greek}", "scripts"),
        (b"\xff", "UTF-8"),
        ("a{1001}", "1000 times"),
        ("((a{1000}){1000}){1000}", "states"),
        pytest.param("(" * 100_000, "nests", id="nested"),
    ],
)
def test_bad_patterns(pattern, cause):
    with pytest.raises(ig.ModelError, match=cause):
        matches(pattern, ["a"])


GRAMS = {
    "pool_int64s": [0, 1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1],
    "ngram_counts": [0, 3, 9],
    "ngram_indexes": [3, 1, 0, 2, 7, 5, 4, 6],
    "weights": [0.5, 1, 2, 3, 4, 5, 6, 7.0],
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("least", "most", "skips"), [(1, 1, 3), (1, 3, 0), (1, 3, 2), (2, 2, 1), (3, 3, 100)])
def test_term_frequencies(mode, least, most, skips):
    numbers = GRAMS | {"mode": mode, "min_gram_length": least, "max_gram_length": most, "max_skip_count": skips}
    words = numbers | {"pool_int64s": None, "pool_strings": list(map(str, GRAMS["pool_int64s"]))}
    x = np.random.default_rng(0).integers(0, 4, (3, 20))
    for each, attributes in [
        (x, numbers),
        (x[0].astype(np.int32), numbers),
        (x[:, :0], numbers),
        (x.astype(str).astype(object), words),
    ]:
        expected = results("TfIdfVectorizer", each, run_in_onnxruntime, **attributes)
        assert results("TfIdfVectorizer", each, **attributes) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ngram_counts": [0, 99]}, "within the pool"),
        ({"ngram_counts": [0, 2]}, "ends within a 2-gram"),
        ({"ngram_indexes": [0]}, "1 values for 8 n-grams"),
        ({"ngram_indexes": [-1] * 8}, "columns from 0"),
        ({"mode": "IDF", "weights": [1.0]}, "weights has 1 values"),
        ({"pool_strings": ["a"]}, "exactly one"),
    ],
)
def test_bad_pools(change, cause):
    with pytest.raises(ig.ModelError, match=cause):
        results("TfIdfVectorizer", np.arange(3), **GRAMS | change)
