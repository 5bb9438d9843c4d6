"""`VerificationBackend` on Kitaru."""

from tracegrad_pipeline.kitaru.recent import Recent
from tracegrad_pipeline.kitaru.replays import Replays
from tracegrad_pipeline.kitaru.scores import Scores


class KitaruBackend(Recent, Replays, Scores):
    pass
