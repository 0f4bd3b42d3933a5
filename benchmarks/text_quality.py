"""Accuracy on short texts with many classes, beside TF-IDF with logistic regression.

It takes two CSV files with the columns `text` and `category`, which is how Banking77 is published. Each learner gets
the whole of the first, and is scored on the second. The sentence vectors are cached, so a second run is quick.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import feedline

CACHE = Path(__file__).parent / "data" / "text-quality"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def tfidf(train: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    regression = make_pipeline(words, LogisticRegression(C=10, max_iter=1000)).fit(train["text"], train["category"])
    return [regression.score(test["text"], test["category"])]


def prepared(train: pd.DataFrame, **options: str):
    config = {
        "input_features": [{"name": "text", "type": "text", "preprocessing": options}],
        "output_features": [{"name": "category", "type": "category"}],
    }
    return feedline.LocalBackend(cache_dir=CACHE).preprocess(train, config)


def network(data, test: pd.DataFrame, seeds: int) -> list[float]:
    backend, accuracies = feedline.LocalBackend(cache_dir=CACHE), []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as run:
            backend.create_trainer(seed=seed).train(data.train, data.validation, save_path=run)
            predicted = feedline.load(run).predict_records(test[["text"]].to_dict("records"))
        accuracies.append(np.mean(test["category"] == [str(each["category_predictions"]) for each in predicted]))
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_quality", description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--embedding-model", default=MODEL)
    parser.add_argument("--seeds", type=int, default=3, help="how many networks to train, of each kind")
    options = parser.parse_args()
    train, test = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in (options.train, options.test))
    words, vectors = prepared(train), prepared(train, embedding_model=options.embedding_model)
    results = {
        "TF-IDF with logistic regression": tfidf(train, test),
        "The same, on the network's training rows": tfidf(train.iloc[words.train.to_arrow()["__row__"]], test),
        "`network`": network(words, test, options.seeds),
        "`network` with `embedding_model`": network(vectors, test, options.seeds),
    }
    print("| Learner | Accuracy | Lowest | Highest |\n| --- | --: | --: | --: |")
    for learner, accuracies in results.items():
        print(f"| {learner} | {np.mean(accuracies):.1%} | {min(accuracies):.1%} | {max(accuracies):.1%} |")


if __name__ == "__main__":
    main()
