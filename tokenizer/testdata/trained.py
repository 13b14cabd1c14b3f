"""Compares tokenizers that Go has trained with those that the tokenizers library trains.

Usage: trained.py ask FOLDER [FILE...], then the Go test, then trained.py check FOLDER.
"""

import json
import sys
import time
from pathlib import Path

import published
from tokenizers import Tokenizer, models, trainers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer

POSSESSIVE = r"[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,2}+| ?(?:[^\s\p{L}\p{N}])++\n*+|\s+"
CONFIGS = {
    "small": {"Size": 1024},
    "large": {"Size": 16384},
    "possessive": {"Size": 4096, "Pattern": POSSESSIVE},
}


def ask(folder: Path, files: list[str]) -> None:
    text = "".join(Path(file).read_text(encoding="utf-8") for file in files)
    texts = [text[i : i + 4000] for i in range(0, len(text), 4000)]
    texts = texts or published.documents()
    training = [text for i, text in enumerate(texts) if i % 10]
    job = {"Training": training, "HeldOut": texts[::10], "Configs": CONFIGS}
    (folder / "job.json").write_text(json.dumps(job))


def train_like(ours: Tokenizer, texts: list[str]) -> Tokenizer:
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = ours.pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=ours.get_vocab_size(),
        special_tokens=list(ours.get_added_tokens_decoder().values()),
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    theirs.train_from_iterator(texts, trainer)
    assert theirs.get_vocab_size() == ours.get_vocab_size()
    return theirs


def check(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    for name in CONFIGS:
        ids = json.loads((folder / name / "ids.json").read_text())
        loaded = AutoTokenizer.from_pretrained(folder / name)
        assert loaded(job["HeldOut"]).input_ids == ids, f"{name}: the ids differ"

        start = time.perf_counter()
        theirs = train_like(loaded.backend_tokenizer, job["Training"])
        seconds = time.perf_counter() - start
        got = sum(map(len, ids))
        want = sum(map(len, theirs.encode_batch(job["HeldOut"])))
        print(f"{name}: {got} tokens, and the library's {want} after {seconds:.2f} s")
        assert got <= 1.01 * want


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        ask(Path(sys.argv[2]), sys.argv[3:])
    else:
        check(Path(sys.argv[2]))
