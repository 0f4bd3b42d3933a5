"""A model type that trains at once, for the tests of what is done with any model's output."""

import numpy as np

import feedline


class Linear(feedline.Model):
    """Least squares on the number inputs. For classes it fits their indicators, stretched to pass for logits."""

    def fit(self, training):
        batch, self.slopes = next(training.training_set.scan(len(training.training_set))), {}
        for name, task in self.decoder().tasks.items():
            target = np.eye(*task.shape)[batch[name]] if task.shape else batch[name]
            target = 8 * target - 4 if task.classes() else target
            self.slopes[name] = np.linalg.lstsq(self._matrix(batch), target)[0]

    def score(self, batch):
        return {name: self._matrix(batch) @ slopes for name, slopes in self.slopes.items()}

    def save(self):
        return self.slopes

    def load(self, state):
        self.slopes = state

    def _matrix(self, batch):
        columns = [batch[each.name] for each in self.preprocessor.inputs if each.type == "number"]
        return np.stack([*columns, np.ones(len(columns[0]))], axis=1, dtype=float)
