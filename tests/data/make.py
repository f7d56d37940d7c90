"""Rebuilds this folder with transformers 5 and PyTorch: tiny random checkpoints, and what transformers computes.

Run it from the repository's root, in an environment with torch, transformers, sentencepiece and protobuf.
"""

import io
import json
import shutil
from pathlib import Path

import sentencepiece
import torch
import transformers as hf

HERE = Path(__file__).parent
ENGLISH = Path("examples/news.en").read_text("utf-8").splitlines()
GERMAN = [
    "Der Stadtrat stimmt nächste Woche über den neuen Haushalt ab.",
    "Starker Regen sperrte am Montagmorgen die Straße zum Flughafen.",
    "Forscher haben in den Bergen eine neue Froschart entdeckt.",
    "Sie arbeitet seit mehr als zwanzig Jahren im Krankenhaus.",
    "Das Museum ist täglich geöffnet, und Kinder zahlen nichts.",
]
PREFIX = "translate English to German: "
# The long pair reaches the logarithmic buckets of T5's relative positions.
TRANSLATIONS = [*zip(ENGLISH, GERMAN, strict=True), (" ".join(ENGLISH), " ".join(GERMAN * 2))]
PAIRS = [*zip(ENGLISH, ENGLISH[1:] + GERMAN[:1], strict=True), (ENGLISH[0], ENGLISH[0]), ("Größe, naïve!", "a")]


def pieces(vocab_size=90, **options):
    model = io.BytesIO()
    text = iter([*ENGLISH, *GERMAN, PREFIX])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=text, model_writer=model, vocab_size=vocab_size, **options
    )
    return model.getvalue()


def scrambled(model, spread):
    """Default initial weights are too small, and too regular, to expose a wrong layer."""
    for name, parameter in model.named_parameters():
        parameter.data = torch.randn_like(parameter) * spread + ("norm.weight" in name.lower())
    return model.eval()


def translations(model, tokenizer, steps):
    cases = []
    for source, target in TRANSLATIONS:
        inputs, labels = (tokenizer(text, return_tensors="pt").input_ids for text in (PREFIX + source, target))
        log_probs = model(input_ids=inputs, labels=labels).logits.log_softmax(-1).gather(-1, labels[..., None])
        greedy = model.generate(
            inputs, max_new_tokens=steps, use_cache=False, output_logits=True, return_dict_in_generate=True
        )
        cases.append(
            {
                "source": source,
                "source_ids": inputs[0].tolist(),
                "target_ids": labels[0].tolist(),
                "log_probs": [round(value, 6) for value in log_probs.flatten().tolist()],
                "greedy": tokenizer.decode(greedy.sequences[0], skip_special_tokens=True).strip(),
                "greedy_log_prob": sum(logits.log_softmax(-1).max().item() for logits in greedy.logits),
            }
        )
    return cases


def scores(model, encode):
    def score(reference, candidate):
        tokens, segments = encode(reference, candidate)
        return model(torch.tensor([tokens]), token_type_ids=torch.tensor([segments])).logits.item()

    return [{"reference": ref, "candidate": hyp, "score": score(ref, hyp)} for ref, hyp in PAIRS]


def by_tokenizer(tokenizer):
    def encode(reference, candidate):
        encoded = tokenizer(reference, candidate)
        return encoded.input_ids, encoded.token_type_ids

    return encode


def fresh(name):
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    return HERE / name


def tiny_t5(name, **settings):
    folder = fresh(name)
    (folder / "spiece.model").write_bytes(
        pieces(pad_id=0, eos_id=1, unk_id=2, bos_id=-1, normalization_rule_name="identity")
    )
    config = hf.T5Config(
        vocab_size=96,
        d_model=24,
        d_kv=8,
        d_ff=40,
        num_heads=2,
        num_layers=2,
        num_decoder_layers=3,
        decoder_start_token_id=0,
        task_specific_params={"translation_en_to_de": {"prefix": PREFIX}},
        **settings,
    )
    model = hf.T5ForConditionalGeneration(config)
    if settings:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    processor = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    vocabulary = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(len(processor))]
    return folder, scrambled(model, 0.25), hf.T5Tokenizer(vocab=vocabulary, extra_ids=0)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    expected = {}

    folder, model, tokenizer = tiny_t5("t5")
    model.save_pretrained(folder)
    expected["t5"] = translations(model, tokenizer, 12)

    folder, model, tokenizer = tiny_t5("flan_t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    model.bfloat16().save_pretrained(folder, max_shard_size="40KB")
    tokenizer.save_pretrained(folder)
    (folder / "spiece.model").unlink()
    expected["flan_t5"] = translations(model.float(), tokenizer, 12)

    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "num_hidden_layers": 2}
    sizes |= {"num_labels": 1, "max_position_embeddings": 160}
    folder = fresh("bert")
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *".,!"]
    words += sorted({word for word in " ".join(ENGLISH).lower().split() if word.isalpha() and len(word) > 1})
    tokenizer = hf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    tokenizer.save_pretrained(folder)
    model = scrambled(hf.BertForSequenceClassification(hf.BertConfig(vocab_size=len(words), **sizes)), 0.3)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    expected["bert"] = scores(model, by_tokenizer(tokenizer))

    folder = fresh("rembert")
    proto = pieces(control_symbols=["[CLS]", "[SEP]"], normalization_rule_name="identity")
    (folder / "sentencepiece.model").write_bytes(proto)
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    config = hf.RemBertConfig(vocab_size=90, input_embedding_size=8, bos_token_id=3, eos_token_id=4, **sizes)
    model = scrambled(hf.RemBertForSequenceClassification(config), 0.3)
    config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)

    def encode(reference, candidate):
        first, second = [3, *processor.encode(reference), 4], [*processor.encode(candidate), 4]
        return first + second, [0] * len(first) + [1] * len(second)

    expected["rembert"] = scores(model, encode)

    for name in ("google-t5/t5-small", "google/flan-t5-small"):
        model = hf.T5ForConditionalGeneration.from_pretrained(name).eval()
        expected[name] = translations(model, hf.AutoTokenizer.from_pretrained(name), 12)
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    model = hf.BertForSequenceClassification.from_pretrained(name).eval()
    expected[name] = scores(model, by_tokenizer(hf.AutoTokenizer.from_pretrained(name)))

    lines = [json.dumps({"model": name, **case}, ensure_ascii=False) for name in expected for case in expected[name]]
    (HERE / "expected.jsonl").write_text("".join(f"{line}\n" for line in lines), "utf-8")


if __name__ == "__main__":
    main()
