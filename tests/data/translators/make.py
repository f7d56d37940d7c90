"""Rebuilds this folder: a tiny checkpoint of each family of translation models, and what transformers computes.

Run it twice from the repository's root, with torch, sentencepiece and protobuf. Under transformers 4 it writes
`published/`, with the files and tensors that the models on the hub have, and `expected.jsonl`. Under transformers 5 it
loads those and saves them again as `resaved/`.
"""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transformers as hf

sys.path.insert(0, ".")
from tests.data.make import ENGLISH, GERMAN, scrambled

HERE = Path(__file__).parent
ENGLISH, GERMAN = ([" ".join(line.split()[:4]) for line in side[:4]] for side in (ENGLISH, GERMAN))
# The last source has characters that no vocabulary here knows, and a target that no model has learned.
PAIRS = [*zip(ENGLISH[:2], GERMAN[:2], strict=True), (f"{ENGLISH[2]} 日本 Straße!", " ".join(GERMAN[:1:-1]))]
STEPS = 36
SPARE = 3
SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "max_position_embeddings": 60, "dropout": 0.0}
SIZES |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_heads": 2, "num_layers": 2, "dropout_rate": 0.0}
T5_SIZES |= {"vocab_size": 80, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def pieces(path, lines=ENGLISH + GERMAN, size=60, **options):
    model = io.BytesIO()
    options |= {"normalization_rule_name": "identity", "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, **options
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [
        processor.id_to_piece(i)
        for i in range(len(processor))
        if not processor.is_control(i) and i != processor.unk_id()
    ]


def write(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")


def numbered(path, *tokens):
    write(path, {token: index for index, token in enumerate(dict.fromkeys(tokens))})
    return len(set(tokens))


def marian(folder, separate=False):
    source, target = pieces(folder / "source.spm", ENGLISH, 40), pieces(folder / "target.spm", GERMAN, 40)
    card, sizes = {"source_lang": "en", "target_lang": "de"}, SIZES
    if separate:
        card = {"source_lang": "eng", "target_lang": "gmw", "separate_vocabs": True}
        tags = [">>deu<<", ">>nld<<", ">>nds<<", ">>cmn_Hans<<", ">>cmn_Hant<<"]
        size = numbered(folder / "vocab.json", "</s>", "<unk>", "<pad>", *tags, *sorted(source))
        # transformers 4 needs tables of one size. Spare rows make up the difference, and are cut off in `resave`.
        spare = [f"spare{index}" for index in range(size - len(target) - 3)]
        assert len(spare) >= SPARE
        numbered(folder / "target_vocab.json", "</s>", "<unk>", "<pad>", *sorted(target), *spare)
        sizes = SIZES | {"share_encoder_decoder_embeddings": False}
        sizes |= {"decoder_layers": 1, "decoder_ffn_dim": 20, "decoder_attention_heads": 4}
    else:
        size = numbered(folder / "vocab.json", "</s>", "<unk>", *sorted(source + target), "<pad>")
    write(folder / "tokenizer_config.json", card)
    pad = 2 if separate else size - 1
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "bad_words_ids": [[pad]]}
    return hf.MarianConfig(vocab_size=size, activation_function="swish", scale_embedding=True, **ids, **sizes)


def m2m100(folder):
    own = sorted(pieces(folder / "sentencepiece.bpe.model", model_type="bpe"))
    size = numbered(folder / "vocab.json", "<s>", "<pad>", "</s>", "<unk>", *own)
    write(folder / "tokenizer_config.json", {"src_lang": None, "tgt_lang": None})
    return hf.M2M100Config(vocab_size=size + 108, encoder_layerdrop=0, decoder_layerdrop=0, **SIZES)


def nllb(folder):
    pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    codes = ["arb_Arab", "ast_Latn", "deu_Latn", "eng_Latn", "zho_Hans", "zho_Hant"]
    with tempfile.TemporaryDirectory() as scratch:
        hf.NllbTokenizer(str(folder / "sentencepiece.bpe.model"), additional_special_tokens=codes).save_pretrained(
            scratch
        )
        tokenizer = hf.NllbTokenizerFast.from_pretrained(scratch)
        tokenizer.save_pretrained(folder)
    sizes = SIZES | {"encoder_layerdrop": 0, "decoder_layerdrop": 0}
    return hf.M2M100Config(vocab_size=len(tokenizer) + 2, tokenizer_class="NllbTokenizer", **sizes)


def mbart(folder, count=25, **settings):
    size = len(pieces(folder / "sentencepiece.bpe.model")) + 4 + count + 1
    return hf.MBartConfig(vocab_size=size, scale_embedding=True, **settings, **SIZES)


def bart(folder):
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet, specials = model.pre_tokenizer.alphabet(), ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, special_tokens=specials)
    model.train_from_iterator(ENGLISH + GERMAN, trainer)
    model.model.save(str(folder))
    size = numbered(folder / "vocab.json", *map(model.id_to_token, range(300)), "<mask>")
    return hf.BartConfig(vocab_size=size - 1, forced_bos_token_id=0, **SIZES)


def mt5(folder):
    pieces(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    write(folder / "tokenizer_config.json", {"extra_ids": 0})
    return hf.MT5Config(**T5_SIZES)


def madlad(folder):
    tags = ["<2de>", "<2en>", "<2zh>", "<2zh_Hant>", "<2translate>"]
    pieces(folder / "spiece.model", user_defined_symbols=tags)
    write(folder / "tokenizer_config.json", {"extra_ids": 0, "pad_token": "<s>", "legacy": False})
    return hf.T5Config(decoder_start_token_id=0, pad_token_id=1, eos_token_id=2, **T5_SIZES)


# What makes each checkpoint, and what its model card says to do for English to German.
FAMILIES = {
    "marian": (marian, {}),
    "marian_multi": (lambda folder: marian(folder, separate=True), {"prefix": ">>deu<< "}),
    "m2m100": (m2m100, {"codes": ("en", "de"), "forced": "__de__"}),
    "nllb": (nllb, {"codes": ("eng_Latn", "deu_Latn"), "forced": "deu_Latn"}),
    "mbart": (mbart, {"codes": ("en_XX", "de_DE"), "start": "de_DE"}),
    "mbart50": (
        lambda folder: mbart(folder, 52, tokenizer_class="MBart50Tokenizer", decoder_start_token_id=2),
        {"codes": ("en_XX", "de_DE"), "forced": "de_DE"},
    ),
    "bart": (bart, {"forced": "<s>"}),
    "mt5": (mt5, {}),
    # Converting the tokenizer anew would lose the space that SentencePiece puts before the first token.
    "madlad": (madlad, {"prefix": "<2de> ", "fast": False}),
}


class Recipe:
    """A model and its tokenizer, used as transformers documents them."""

    def __init__(self, model, name, prefix="", codes=None, forced=None, start=None, fast=True):
        self.model, self.prefix = model, prefix
        self.tokenizer = tokenizer = hf.AutoTokenizer.from_pretrained(name, use_fast=fast)
        if codes:
            tokenizer.src_lang, tokenizer.tgt_lang = codes
        first = tokenizer.convert_tokens_to_ids(start) if start else model.config.decoder_start_token_id
        self.opening = [first, *([tokenizer.convert_tokens_to_ids(forced)] if forced else [])]

    def forced(self, source, target):
        inputs = self.tokenizer(self.prefix + source, return_tensors="pt").input_ids
        labels = [*self.tokenizer(text_target=target, add_special_tokens=False).input_ids, self.tokenizer.eos_token_id]
        logits = self.model(input_ids=inputs, decoder_input_ids=torch.tensor([self.opening + labels[:-1]])).logits
        return inputs, labels, logits[0, len(self.opening) - 1 :].log_softmax(-1)[range(len(labels)), labels]

    def greedy(self, inputs, steps):
        """Without the checkpoint's own generation settings, but for its barred tokens."""
        own = self.model.generation_config
        config = hf.GenerationConfig(
            decoder_start_token_id=self.opening[0],
            forced_bos_token_id=self.opening[1] if self.opening[1:] else None,
            max_new_tokens=steps + len(self.opening) - 1,
            **{name: getattr(own, name) for name in ("eos_token_id", "pad_token_id", "bad_words_ids")},
        )
        output = self.model.generate(
            inputs, config, use_model_defaults=False, output_logits=True, return_dict_in_generate=True
        )
        tokens = output.sequences[0, len(self.opening) :].tolist()
        return tokens, output.logits[len(self.opening) - 1 :]

    def beam(self, inputs, steps, size=4, alpha=0.5):
        """Plain beam search on transformers' logits: its own has another length penalty and another rule for ending."""
        live, ended, barred = [([], 0.0)], [], self.model.generation_config.bad_words_ids or []
        for _ in range(steps):
            rows = torch.tensor([self.opening + tokens for tokens, _ in live])
            table = self.model(input_ids=inputs.expand(len(live), -1), decoder_input_ids=rows).logits[:, -1]
            table = table.log_softmax(-1) + torch.tensor([total for _, total in live])[:, None]
            table[:, [token for (token,) in barred]] = -torch.inf
            totals, cells = (values.tolist() for values in table.flatten().topk(2 * size))
            width = table.shape[1]
            grown = [([*live[c // width][0], c % width], total) for c, total in zip(cells, totals, strict=True)]
            ended += [beam for beam in grown if beam[0][-1] == self.tokenizer.eos_token_id]
            live = [beam for beam in grown if beam not in ended][:size]
        return max(ended, key=lambda beam: beam[1] / ((5 + len(beam[0])) / 6) ** alpha, default=live[0])

    def text(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()

    @torch.no_grad()
    def case(self, source, target, steps):
        inputs, labels, log_probs = self.forced(source, target)
        tokens, logits = self.greedy(inputs, steps)
        best, best_log_prob = self.beam(inputs, steps)
        return {
            "source": source,
            "source_ids": inputs[0].tolist(),
            "opening": self.opening,
            "target_ids": labels,
            "log_probs": [round(value, 6) for value in log_probs.tolist()],
            "greedy": self.text(tokens),
            "greedy_tokens": len(tokens),
            "greedy_log_prob": sum(step[0].log_softmax(-1)[t].item() for step, t in zip(logits, tokens, strict=True)),
            "beam": self.text(best),
            "beam_log_prob": best_log_prob,
        }


def train(recipe):
    """Just enough for outputs that vary and end. Weights are then rounded, so that a copy in float16 is the same."""
    model = recipe.model
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(weights, 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        (-sum(recipe.forced(*pair)[2].sum() for pair in zip(ENGLISH, GERMAN, strict=True))).backward()
        optimizer.step()
    if model.config.model_type == "marian":
        # It would be chosen at many steps, were it not barred.
        model.final_logits_bias[0, model.config.pad_token_id] = 12
        if not model.config.share_encoder_decoder_embeddings:
            model.final_logits_bias[0, -SPARE:] = -100
    for parameter in weights:
        parameter.data = parameter.data.half().float()


def save_as_published(name, model, folder):
    tensors = dict(model.state_dict())
    if name == "madlad":
        del tensors["shared.weight"], tensors["encoder.embed_tokens.weight"]
    if name == "bart":
        tensors = {key.removeprefix("model."): value for key, value in tensors.items() if key.startswith("model.")}
        tensors |= {"encoder.version": torch.ones(1), "decoder.version": torch.ones(1)}
    if name == "marian_multi":
        del tensors["lm_head.weight"]
    if name in ("madlad", "marian_multi"):
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    else:
        torch.save(tensors, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def publish():
    expected = {}
    for name, (make, usage) in FAMILIES.items():
        torch.manual_seed(0)
        folder = HERE / "published" / name
        folder.mkdir(parents=True)
        config = make(folder)
        config.save_pretrained(folder)
        model = hf.AutoModelForSeq2SeqLM.from_config(config)
        fixed = {key: value.detach().clone() for key, value in model.named_parameters() if not value.requires_grad}
        scrambled(model, 0.25).load_state_dict(fixed, strict=False)
        if config.model_type in ("marian", "mbart"):
            model.final_logits_bias.copy_(torch.randn_like(model.final_logits_bias).half())
        train(Recipe(model, folder, **usage))
        save_as_published(name, model, folder)
        recipe = Recipe(hf.AutoModelForSeq2SeqLM.from_pretrained(folder), folder, **usage)
        expected[name] = [recipe.case(*pair, STEPS) for pair in PAIRS]

    name = "facebook/bart-large-cnn"
    recipe = Recipe(hf.AutoModelForSeq2SeqLM.from_pretrained(name), name, forced="<s>")
    text = Path("examples/news.en").read_text("utf-8").splitlines()
    expected[name] = [recipe.case(" ".join(text[:3]), text[1], 8)]
    lines = [json.dumps({"model": name, **case}, ensure_ascii=False) for name in expected for case in expected[name]]
    (HERE / "expected.jsonl").write_text("".join(f"{line}\n" for line in lines), "utf-8")


def resave():
    for name in FAMILIES:
        old, new = HERE / "published" / name, HERE / "resaved" / name
        model, tokenizer = hf.AutoModelForSeq2SeqLM.from_pretrained(old), hf.AutoTokenizer.from_pretrained(old)
        if name == "marian_multi":
            model.resize_decoder_token_embeddings(model.config.vocab_size - SPARE)
            tokenizer.target_encoder = dict(list(tokenizer.target_encoder.items())[:-SPARE])
        model.half().save_pretrained(new)
        tokenizer.save_pretrained(new)


if __name__ == "__main__":
    torch.set_num_threads(1)
    is_old = hf.__version__.startswith("4.")
    shutil.rmtree(HERE / ("published" if is_old else "resaved"), ignore_errors=True)
    (publish if is_old else resave)()
