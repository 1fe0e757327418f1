import d3rlpy
from d3rlpy.models import VectorEncoderFactory

from bench.inputs import LOGGED_ROWS, random_rows
from bench.trial import Training

VERSION = d3rlpy.__version__


def bcq(steps: int, hidden: list[int], vae_hidden: list[int], seed: int) -> Training:
    """Its bare loop of sampling and updating, without the logging that `fit` adds."""
    d3rlpy.seed(seed)
    rows = random_rows(LOGGED_ROWS)
    data = d3rlpy.dataset.MDPDataset(
        rows["obs"], rows["action"], rows["reward"], rows["terminated"]
    )
    model = d3rlpy.algos.BCQConfig(
        actor_encoder_factory=VectorEncoderFactory(hidden),
        critic_encoder_factory=VectorEncoderFactory(hidden),
        imitator_encoder_factory=VectorEncoderFactory(vae_hidden),
        batch_size=100,
        n_action_samples=10,
    ).create()
    model.build_with_dataset(data)

    def learn() -> None:
        for _ in range(steps):
            model.update(data.sample_transition_batch(100))

    return Training(learn, model.predict)
