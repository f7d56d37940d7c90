"""Rebuilds this folder with transformers and PyTorch: a tiny RoBERTa regressor, and the scores that it and the
regressors of the folder above give before and after fine-tuning.

Run it from the repository's root. The ratings are made up, and have mean 0 and variance 1.
"""

import json
import shutil
from pathlib import Path

import torch
import transformers as hf

HERE = Path(__file__).parent
SENTENCES = Path("examples/news.en").read_text("utf-8").splitlines()
PAIRS = [(text[:30].strip(), " ".join(text.split()[cut : cut + 4])) for text in SENTENCES for cut in (0, 3)]
STEPS, RATE = 5, 1e-3


def tuned(folder, tokenizer, ratings):
    model = hf.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    inputs = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    if model.config.type_vocab_size > 1:
        ends = (inputs.input_ids == tokenizer.sep_token_id).long()
        inputs["token_type_ids"] = (ends.cumsum(1) - ends).clamp(max=1)
    before = model(**inputs).logits[:, 0].tolist()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, (0.9, 0.999), 1e-6, weight_decay=0)
    for _ in range(STEPS):
        torch.nn.functional.mse_loss(model(**inputs).logits[:, 0], ratings).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return {"before": before, "after": model(**inputs).logits[:, 0].tolist()}


torch.manual_seed(0)
base = HERE.parent / "metrics/roberta"
roberta = hf.RobertaForSequenceClassification(hf.AutoConfig.from_pretrained(base, num_labels=1, num_hidden_layers=2))
for name, parameter in roberta.named_parameters():
    parameter.data = torch.randn_like(parameter) * 0.2 + ("norm.weight" in name.lower())
roberta.save_pretrained(HERE / "roberta")
shutil.copy(base / "tokenizer.json", HERE / "roberta")

ratings = torch.randn(len(PAIRS))
ratings = (ratings - ratings.mean()) / ratings.std(unbiased=False)
tokenizers = {
    "tuning/roberta": hf.AutoTokenizer.from_pretrained(base),
    "bert": hf.BertTokenizerFast(tokenizer_file=str(HERE.parent / "bert/tokenizer.json")),
    "rembert": hf.RemBertTokenizer(str(HERE.parent / "rembert/sentencepiece.model"), pad_token="<unk>"),
}
expected = {name: tuned(HERE.parent / name, tokenizer, ratings) for name, tokenizer in tokenizers.items()}
rated = [
    {"reference": reference, "candidate": candidate, "score": score}
    for (reference, candidate), score in zip(PAIRS, ratings.tolist(), strict=True)
]
(HERE / "ratings.jsonl").write_text("".join(json.dumps(line) + "\n" for line in rated))
(HERE / "expected.json").write_text(json.dumps({"steps": STEPS, "learning_rate": RATE, **expected}) + "\n")
