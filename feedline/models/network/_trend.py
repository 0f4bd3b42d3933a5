"""The trend as a part of the module, so that it is saved, resumed and exported with the weights."""

from collections.abc import Mapping, Sequence

from feedline._support.torch import Tensor, nn, torch
from feedline.models._trend import PIECES, Trend
from feedline.preprocessing import Feature


class TrendTerm(nn.Module):
    """What is added to each number output. Until `set` is called, that is zero."""

    date: Tensor
    edges: Tensor
    centers: Tensor
    rises: Tensor

    def __init__(self, dates: Sequence[Feature], outputs: Sequence[Feature]) -> None:
        super().__init__()
        self._dates = [each.name for each in dates]
        self._scales = {each.name: each.metadata["encoded_std"] or 1.0 for each in outputs}
        self.register_buffer("date", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("edges", torch.arange(PIECES + 1))
        self.register_buffer("centers", torch.zeros(PIECES))
        self.register_buffer("rises", torch.zeros(PIECES, len(outputs)))

    def set(self, trend: Trend) -> None:
        self.date.fill_(self._dates.index(trend.date))
        for name in ("edges", "centers", "rises"):
            self.get_buffer(name).copy_(torch.from_numpy(getattr(trend, name)))

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        fields = torch.stack([inputs[name] for name in self._dates]).index_select(0, self.date)[0]
        levels = Trend("", self.edges, self.centers, self.rises).at(fields)
        return {name: levels[:, at] * scale for at, (name, scale) in enumerate(self._scales.items())}
