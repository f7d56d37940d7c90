"""Rebuilds this folder: tiny random metrics in their published layouts, and the scores that their own code gives.

Run `python -m tests.data.metrics.make` from the repository's root, in the benchmarks' environment of peers.
"""

import argparse
import itertools
import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import bert_score
import comet.models
import pytorch_lightning
import sentencepiece
import tokenizers
import torch
import transformers as hf
import yaml
from transformers.utils import sentencepiece_model_pb2_new

from tests.data.make import ENGLISH, GERMAN, pieces, scrambled

HERE = Path(__file__).parent.resolve()
CORPUS = ENGLISH + GERMAN
TEXTS = [
    *CORPUS[:2],
    GERMAN[0],
    "Der Stadtrat wird in der kommenden Woche über den Etat abstimmen.",
    "",
    "a",
    "  Größe,\u00a0cafe\u0301  naïve!\t",
    "船在中午出发。 Ёжик \U0001f600 ＦＵＬＬ \u200b\ue000 ΟΔΟΣ",
    "the <unk> road [SEP] </s> rain <pad> week",
    " ".join(CORPUS * 6),
]
# Each text on both sides, beside another and beside itself.
PAIRS = [*itertools.pairwise([*TEXTS, TEXTS[0]]), (TEXTS[1], TEXTS[1]), ("", ""), (TEXTS[3], TEXTS[2])]
SOURCES = [*ENGLISH, TEXTS[-1], "", TEXTS[-2], *GERMAN]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 3}
SCORE_ID = 250_089


def fresh(name):
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    return HERE / name


def cases(scores, **settings):
    return settings | {"scores": [round(float(score), 6) for score in scores]}


def encoders():
    folder = fresh("bert")
    trainer = tokenizers.BertWordPieceTokenizer(lowercase=False)
    trainer.train_from_iterator(CORPUS + [text.lower() for text in CORPUS], vocab_size=200, min_frequency=1)
    trainer.save_model(str(folder))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "model_max_length": 96}')
    model = scrambled(hf.BertForPreTraining(hf.BertConfig(vocab_size=200, max_position_embeddings=96, **SIZES)), 0.3)
    model.config.save_pretrained(folder)
    # The first checkpoints named a norm's weights as TensorFlow does.
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in model.state_dict().items()
    }
    torch.save(renamed, folder / "pytorch_model.bin")

    roberta = {"max_position_embeddings": 98, "type_vocab_size": 1, "layer_norm_eps": 1e-5, **SIZES}
    folder = fresh("roberta")
    trainer = tokenizers.ByteLevelBPETokenizer()
    trainer.train_from_iterator(CORPUS, vocab_size=320, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    trainer.save_model(str(folder))
    hf.RobertaTokenizerFast.from_pretrained(folder, model_max_length=96).save_pretrained(folder)
    scrambled(hf.RobertaForMaskedLM(hf.RobertaConfig(vocab_size=320, **roberta)), 0.3).save_pretrained(folder)

    folder = fresh("xlmr")
    (folder / "sentencepiece.bpe.model").write_bytes(pieces(normalization_rule_name="identity"))
    hf.XLMRobertaTokenizerFast.from_pretrained(folder, model_max_length=96).save_pretrained(folder)
    scrambled(hf.XLMRobertaForMaskedLM(hf.XLMRobertaConfig(vocab_size=92, **roberta)), 0.3).save_pretrained(folder)


def bertscores():
    real = {"google-bert/bert-base-multilingual-cased": 9, "FacebookAI/xlm-roberta-base": 9}
    for model, layer in ({"bert": 2, "roberta": 3, "xlmr": 1, "FacebookAI/roberta-base": 10} | real).items():
        for idf in (False, True):
            scorer = bert_score.BERTScorer(model, layer, idf=idf, idf_sents=CORPUS if idf else None, nthreads=0)
            # In a batch, the package lets padding match with a cosine of 0.
            scores = scorer.score(*zip(*PAIRS, strict=True), batch_size=1)
            for alpha, values in zip((0, 1, 0.5), scores, strict=True):
                yield cases(values, name="bertscore", checkpoint=model, layer=layer, alpha=alpha, idf=idf)


def comets():
    shared = {"pretrained_model": "xlmr", "load_pretrained_weights": False, "hidden_sizes": [12, 8]}
    models = {
        "comet": comet.models.RegressionMetric(layer_transformation="sparsemax", layer_norm=False, **shared),
        "comet-qe": comet.models.ReferencelessRegression(
            layer_transformation="softmax", layer_norm=True, final_activation="Sigmoid", **shared
        ),
        "cometkiwi": comet.models.UnifiedMetric(
            input_segments=["mt", "src"], layer_transformation="softmax", layer_norm=False, **shared
        ),
    }
    for name, model in models.items():
        folder, settings = fresh(name), dict(scrambled(model, 0.3).hparams)
        if name == "comet-qe":
            # As in the files of COMET 1.
            del settings["layer_transformation"], settings["layer_norm"]
        (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
        (folder / "checkpoints").mkdir()
        stopping = pytorch_lightning.callbacks.EarlyStopping
        saved = {"state_dict": model.state_dict(), "hyper_parameters": model.hparams}
        saved |= {"callbacks": {stopping: {"best": torch.tensor(0.5)}}, "args": argparse.Namespace(seed=3)}
        torch.save(saved, folder / "checkpoints/model.ckpt")
        samples = [{"mt": hyp, "ref": ref, "src": src} for (hyp, ref), src in zip(PAIRS, SOURCES, strict=True)]
        scores = model.predict(samples, batch_size=1, gpus=0, progress_bar=False, num_workers=0).scores
        yield cases(scores, name=name, checkpoint=name)


def metricx():
    """Only the rows of the two tables that are read hold numbers, so that the full vocabulary zips to little."""
    folder = fresh("mt5-xl")
    (rules := Path("rules.tsv")).write_text("9\t20\nA0\t20\n65 301\tE9\n")
    proto = pieces(346, pad_id=0, eos_id=1, unk_id=2, bos_id=-1, byte_fallback=True, normalization_rule_tsv=str(rules))
    rules.unlink()
    (folder / "spiece.model").write_bytes(proto)
    tokenizer = hf.T5TokenizerFast.from_pretrained(folder, extra_ids=0)
    config = hf.MT5Config(d_model=8, d_kv=6, d_ff=12, num_heads=2, num_layers=2, num_decoder_layers=3)
    model = scrambled(hf.MT5ForConditionalGeneration(config), 0.5)
    model.shared.weight[346:] = model.lm_head.weight[:SCORE_ID] = 0

    def step(text):
        inputs = torch.tensor([tokenizer(text, max_length=1536, truncation=True).input_ids[:-1]])
        return model(inputs, decoder_input_ids=torch.tensor([[0]]), output_hidden_states=True)

    triples = [(*pair, source) for pair, source in zip(PAIRS, SOURCES, strict=True)]
    inputs = {
        "metricx": [f"source: {src} candidate: {hyp} reference: {ref}" for hyp, ref, src in triples],
        "metricx-qe": [f"source: {src} candidate: {hyp}" for hyp, _, src in triples],
    }
    # Fitted so that the scores spread over the range, and few are clipped.
    states = torch.cat([step(text).decoder_hidden_states[-1][0] for texts in inputs.values() for text in texts])
    row = torch.linalg.lstsq(states, torch.ones(len(states), 1)).solution[:, 0]
    model.lm_head.weight[SCORE_ID] = 26 * row / (states @ row).max()
    model.bfloat16()
    with (
        tempfile.TemporaryDirectory() as saved,
        zipfile.ZipFile(HERE / "metricx.zip", "w", zipfile.ZIP_DEFLATED) as zipped,
    ):
        model.save_pretrained(saved, safe_serialization=False)
        for file in sorted(Path(saved).iterdir()):
            zipped.write(file, f"metricx/{file.name}")
    model.float()
    for name, texts in inputs.items():
        yield cases([step(text).logits[0, 0, SCORE_ID].clamp(0, 25) for text in texts], name=name, checkpoint="metricx")


@torch.no_grad()
def main():
    torch.manual_seed(0)
    os.chdir(HERE)
    # COMET holds protobuf at a version that cannot load sentencepiece's own copy of this module.
    sentencepiece.sentencepiece_model_pb2 = sentencepiece_model_pb2_new
    encoders()
    hypotheses, references = zip(*PAIRS, strict=True)
    lines = [{"corpus": CORPUS, "hypotheses": hypotheses, "references": references, "sources": SOURCES}]
    lines += [*bertscores(), *comets(), *metricx()]
    Path("expected.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


if __name__ == "__main__":
    main()
