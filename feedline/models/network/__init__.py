"""The network that is trained when the user brings none."""

from feedline.models.network._versions import NetworkV1 as NetworkV1
