from collections import Counter

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nnfit import config
from nnfit.data.dataset import in_batches
from nnfit.data.text import loading as text
from nnfit.data.text.tokens import RESERVED, Corpus, tokenize
from nnfit.errors import UserError
from nnfit.evaluation.splits import split
from nnfit.spec import Tokens

ROWS = ["good,a fine film", "bad,a dull film", "good,fine work", "bad,dull work", "good,superb"]


@pytest.fixture
def load(tmp_path):
    def load(rows=ROWS, header="mood,review", **options):
        (tmp_path / "reviews.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return text.load(config.Data(name="text", path=str(tmp_path / "reviews.csv"), **options))

    return load


@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [
        ("Paris, or NATO?", ["<capital>", "paris", ",", "or", "<upper>", "nato", "?"]),
        ("東京へ行くbus", ["東", "京", "へ", "行", "く", "bus"]),
        ("กินข้าว", ["กิ", "น", "ข้", "า", "ว"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("cafe\u0301 ｃａｆé", ["café", "café"]),
        ("<pad>", ["<", "pad", ">"]),
        (" \n", []),
        (None, []),
        ("a " * 1000, ["a"] * 256),
    ],
    ids=range(9),
)
def test_any_script_is_split_into_tokens(sentence, tokens):
    assert tokenize(pd.Series([sentence]), 256) == [tokens]


def test_two_columns_need_no_naming(load):
    dataset = load()
    assert dataset.columns == [("mood", "target: 2 classes (bad, good)"), ("review", "text")]
    assert dataset.targets[0].classes == ("bad", "good")
    assert (dataset.rows.inputs != 0).sum(dim=1).tolist() == [3, 3, 2, 2, 1]


def test_the_vocabulary_is_that_of_the_fitted_rows(load):
    dataset = load()
    scaler = dataset.encoder.scaler().eval()
    scaler.fit(dataset.rows.inputs, torch.arange(4))
    texts = pd.DataFrame({"review": ["superb film", "superb", "Never seen", None]})
    ids = dataset.encoder.encode(texts)
    film = dataset.encoder.tokens.index("film")
    assert scaler(ids).tolist() == [[1, film, 0], [1, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert scaler.unfamiliar(ids).tolist() == [False, True, True, True]


def test_training_hides_rare_words_and_keeps_the_padding(load):
    torch.manual_seed(0)
    dataset = load()
    scaler = dataset.encoder.scaler()
    scaler.fit(dataset.rows.inputs, torch.arange(5))
    ids = dataset.rows.inputs[4].expand(3000, -1)
    assert (scaler(ids)[:, 0] == 1).float().mean() == pytest.approx(1 / 3, abs=0.03)
    assert not scaler(ids)[:, 1:].any()


def test_a_test_file_adds_no_words_and_drops_rows_without_a_target(load, tmp_path):
    (tmp_path / "test.csv").write_text("review,mood\nnovel film,good\nfine,\n")
    dataset = load(test_path=str(tmp_path / "test.csv"))
    assert dataset.test.inputs.tolist() == [[1, dataset.encoder.tokens.index("film")]]
    assert dataset.test.targets.tolist() == [[1]]
    assert "Test file: Left out 1 of 2 rows with no target: 3." in dataset.notes


def test_a_file_to_predict_may_hold_the_text_alone(load, tmp_path):
    (tmp_path / "new.csv").write_text("review\na fine film\na dull film\n")
    dataset = load()
    (frame,) = dataset.encoder.read(tmp_path / "new.csv")
    assert torch.equal(dataset.encoder.encode(frame), dataset.rows.inputs[:2])
    with pytest.raises(UserError, match="lacks: review"):
        dataset.encoder.encode(pd.DataFrame({"other": ["fine"]}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "body"}, "data.text=body is not a column"),
        ({"text": "mood", "target": "mood"}, "two roles"),
        ({"rows": ROWS[:3]}, "needs at least 5"),
        ({"rows": ["good,", "bad,"] * 3, "text": "review"}, "holds no text"),
        ({"rows": [f"{row},x" for row in ROWS], "header": "mood,review,by"}, "data.target"),
    ],
)
def test_bad_input_is_explained(load, options, message):
    with pytest.raises(UserError, match=message):
        load(**options)


def test_too_many_texts_are_refused(load, monkeypatch):
    monkeypatch.setattr(text, "MOST_ROWS", 4)
    with pytest.raises(UserError, match="more than 4 texts"):
        load()


def test_texts_of_one_group_stay_on_one_side_of_the_split(load):
    rows = [f"{row},{author}" for author in "abcdefgh" for row in ROWS]
    dataset = load([",unlabelled,a", *rows], "mood,review,author", target="mood", group="author")
    [fold] = split(dataset, config.Validation("holdout")).folds
    assert len(fold.val) == len(ROWS)
    assert len(set((fold.val // len(ROWS)).tolist())) == 1
    assert ("author", "groups the rows") in dataset.columns


@pytest.mark.parametrize("header", ["", "review\n"])
def test_a_text_file_to_predict_is_a_text_per_line(load, tmp_path, header):
    lines = ["Dull, though fine", "", '"# a fine; film']
    (tmp_path / "new.txt").write_text(header + "\n".join(lines))
    (frame,) = load().encoder.read(tmp_path / "new.txt")
    assert frame.review.tolist() == lines


def test_a_text_is_never_cut_in_silence(load, tmp_path):
    rows = [*ROWS, "bad," + "long " * 300]
    assert "first 256 tokens of 1 texts" in " ".join(load(rows).notes)
    assert load(rows, length=400).rows.inputs.shape == (6, 300)
    (frame,) = load(rows).encoder.read(tmp_path / "reviews.csv")
    assert "first 256 tokens of 1 texts" in frame.attrs["notes"][-1]


@given(
    st.lists(st.none() | st.text(" \t\n\xa0\u2028aAbß1.,'é字\u0e01ﬁ", max_size=30), max_size=8),
    st.integers(1, 12),
)
def test_a_corpus_has_the_tokens_of_each_text_alone(texts, most):
    cells = pd.Series(texts, dtype="str")
    corpus, plain = Corpus.of(cells, most), tokenize(cells, most)
    counts = Counter(token for text in plain for token in text if token not in RESERVED)
    vocabulary = corpus.vocabulary()
    assert vocabulary == (*RESERVED, *dict(counts.most_common()))
    assert [[vocabulary[n] for n in row if n] for row in corpus.ids(vocabulary)] == plain
    assert corpus.cut == sum(len(text) > most for text in tokenize(cells, most + 1))


def test_texts_are_scored_in_pieces_of_like_length_and_come_back_in_order():
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(200, (1500,), generator=generator)
    ids = torch.arange(1, 1501)[:, None] * (torch.arange(200) < lengths[:, None])
    rows = torch.randperm(1500, generator=generator)[:1200]
    batches, order = in_batches(ids, rows, Tokens(1501))
    batches = list(batches)
    assert torch.equal(
        torch.cat([each.sum(dim=1) for each in batches])[order], ids[rows].sum(dim=1)
    )
    assert sum(each.numel() for each in batches) < 1.2 * lengths[rows].sum()
