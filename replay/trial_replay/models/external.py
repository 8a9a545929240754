"""`model = "external"`: π was computed elsewhere, by a model that we cannot run."""

from trial_replay.models import Model


class External(Model):
    """Recorded π stands in for the posterior. Every link after it is still checked."""

    description = "a model that lives elsewhere, whose π is read from the record"
    has_posterior = False


KIND = External
