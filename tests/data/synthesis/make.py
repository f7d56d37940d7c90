"""Rebuilds this folder: tiny random MNLI models, and what transformers makes of them and of the tiny masked LMs.

Run `python -m tests.data.synthesis.make` from the repository's root, in the benchmarks' environment of peers.
"""

import json
import shutil
from pathlib import Path

import bert_score
import torch
import transformers as hf

from tests.data.make import ENGLISH, scrambled

HERE = Path(__file__).parent
METRICS = HERE.parent / "metrics"
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
PAIRS = [(ENGLISH[0], ENGLISH[1]), (ENGLISH[0], "The council"), ("a", "a"), ("The road", "the rain road")]
MASKS = [(ENGLISH[0], [1, 2, 7, 11]), ("The road", [2]), (ENGLISH[1], [3, 4, 5])]
BEAM_SIZE = 4


def labels(*names):
    return {"id2label": dict(enumerate(names))}


def classifiers():
    bert = hf.BertConfig(
        vocab_size=200, max_position_embeddings=96, **SIZES, **labels("neutral", "entail", "contradict")
    )
    roberta = hf.RobertaConfig(
        vocab_size=320,
        max_position_embeddings=98,
        type_vocab_size=1,
        **SIZES,
        **labels("ENTAILMENT", "NEUTRAL", "CONTRADICTION"),
    )
    halves = {"ffn_dim": 24, "attention_heads": 2, "layers": 2}
    bart = hf.BartConfig(
        vocab_size=320,
        d_model=16,
        max_position_embeddings=96,
        **{f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in halves.items()},
        **labels("contradiction", "neutral", "entailment"),
    )
    for config in (bert, roberta, bart):
        folder = HERE / config.model_type
        shutil.rmtree(folder, ignore_errors=True)
        model = scrambled(hf.AutoModelForSequenceClassification.from_config(config), 0.3)
        model.save_pretrained(folder)
        vocabulary = METRICS / ("bert" if config is bert else "roberta")
        for name in ("vocab.txt", "tokenizer_config.json") if config is bert else ("vocab.json", "merges.txt"):
            shutil.copy(vocabulary / name, folder)
        yield config.model_type, entailments(model, hf.AutoTokenizer.from_pretrained(vocabulary), PAIRS)


def entailments(model, tokenizer, pairs):
    places = {name.lower()[0]: place for place, name in model.config.id2label.items()}
    rows = [model(**tokenizer([first], [second], return_tensors="pt")).logits[0].softmax(-1) for first, second in pairs]
    return [[round(row[places[letter]].item(), 6) for letter in "ecn"] for row in rows]


def filling(model, tokenizer, text, masks, beam_size):
    """One unbatched pass for each beam and mask."""
    tokens = tokenizer(text).input_ids
    beams = [([tokenizer.mask_token_id if place in masks else token for place, token in enumerate(tokens)], 0.0)]
    for place in masks:
        grown = []
        for beam, total in beams:
            log_probs = model(torch.tensor([beam])).logits[0, place].log_softmax(-1)
            log_probs[tokenizer.all_special_ids] = -torch.inf
            for value, token in zip(*(side.tolist() for side in log_probs.topk(beam_size)), strict=True):
                grown.append(([*beam[:place], token, *beam[place + 1 :]], total + value))
        beams = sorted(grown, key=lambda beam: -beam[1])[:beam_size]
    return {"text": text, "tokens": tokens, "masks": masks, "beams": [beam for beam, _ in beams]}


@torch.no_grad()
def main():
    torch.manual_seed(0)
    expected = {"pairs": PAIRS, "entailment": dict(classifiers()), "filling": {}}
    for name in ("bert", "roberta"):
        model = hf.AutoModelForMaskedLM.from_pretrained(METRICS / name).eval()
        tokenizer = hf.AutoTokenizer.from_pretrained(METRICS / name)
        expected["filling"][name] = [filling(model, tokenizer, *case, BEAM_SIZE) for case in MASKS]
    references, candidates = zip(*PAIRS, strict=True)
    scorer = bert_score.BERTScorer(str(METRICS / "bert"), 2, nthreads=0)
    expected["bertscore"] = torch.stack(scorer.score(candidates, references, batch_size=1), dim=1).tolist()
    (HERE / "expected.json").write_text(f"{json.dumps(expected)}\n")


if __name__ == "__main__":
    main()
