"""The leases that tell `prune` which attempts a running job needs."""

import re

from feedline._storage import Lease as Lease, hold as hold, is_live as is_live

LEASE_NAME = re.compile(r"([0-9a-f]{16})\.[0-9a-f]{16}\.lease")
"""The group is the folder's name."""
