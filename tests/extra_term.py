"""PPO with a term of the user's own in its loss, and a rollout to update it on."""

import fastrl
from tasks import box, random_rollout

SPACES = box(3), box(2)
ROLLOUT = random_rollout(*SPACES, 10, 2)


def with_term(term, engine, **options):
    """PPO with `term(agent, value, batch)` added to its value loss. A batch has 8 or 4 rows."""

    class Mine(fastrl.PPO):
        weight, on, power, kind = 1.0, True, 1, "abs"

        def value_loss(self, value, batch):
            return super().value_loss(value, batch) + term(self, value, batch)

    options = {"hidden": (5,), "batch_size": 8, "epochs": 2, "lr": 0.01} | options
    return Mine(SPACES, seed=0, engine=engine, **options)
