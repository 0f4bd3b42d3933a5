"""Text through a pretrained Hugging Face tokenizer, which is downloaded once and then kept with the run.

It needs the extras `torch` and `tokenizers`.
"""

import tempfile

import numpy as np
import pandas as pd

import feedline

TOKENIZER = {"pretrained_model_name_or_path": "distilbert/distilbert-base-uncased", "max_sequence_length": 32}
CONFIG = {
    "input_features": [{"name": "review", "type": "text", "preprocessing": TOKENIZER}],
    "output_features": [{"name": "verdict", "type": "category"}],
}
ADJECTIVES = {"good": ["wonderful", "unputdownable", "gripping"], "bad": ["tedious", "forgettable", "clumsy"]}


def reviews(rows):
    random = np.random.default_rng(0)
    verdicts = random.choice(list(ADJECTIVES), rows)
    subjects = random.choice(["The plot is", "I found it", "Her second novel is"], rows)
    texts = [f"{subject} {random.choice(ADJECTIVES[each])}." for subject, each in zip(subjects, verdicts, strict=True)]
    return pd.DataFrame({"review": texts, "verdict": verdicts})


with feedline.LocalBackend() as backend, tempfile.TemporaryDirectory() as run:
    data = backend.preprocess(reviews(600), CONFIG)
    ids = data.preprocessor.transform_record({"review": "Unputdownable!"})["review"]
    print("tokens:", *(data.preprocessor.metadata["review"]["idx2str"][index] for index in ids))

    trainer = backend.create_trainer(epochs=3)
    trainer.train(data.train, data.validation, data.test, save_path=run)
    print(f"test accuracy: {trainer.test_metrics['verdict']['accuracy']:.3f}")
    print(feedline.load(run).predict_record({"review": "The plot is TEDIOUS."}))
