"""The battery from Python: train, compare, fine-tune, learn from a log, and serve."""

import json

import battery

import fastrl


def score(name: str, actor: object, **env_kwargs: float) -> fastrl.Evaluation:
    """One seed gives every actor the same prices."""
    result = fastrl.evaluate(
        actor, battery.make, episodes=30, info_keys=["bill"], env_kwargs=env_kwargs
    )
    print(f"{name:<22} saving {result.mean:5.1f}   bill {result.info['bill'].mean():5.1f}")
    return result


agent = fastrl.PPO(battery.make, seed=0, info_keys=["bill"])
agent.learn(60_000, out="runs/battery", eval_every=20_000, best_by="-bill")
rule, learned = score("the rule", battery.rule), score("PPO", agent)

bigger = fastrl.PPO(
    battery.make, env_kwargs={"capacity_kwh": 400}, init_from="runs/battery", seed=0
)
score("PPO, tuned to 400 kWh", bigger.learn(20_000), capacity_kwh=400)

battery.log_rule("rule.csv")
columns = {"charge": "charge", "price": "price", "clock": "clock_*"}
data = fastrl.load_dataset("rule.csv", obs=columns, action="kw", episode="id")
offline = score("BCQ, from the log", fastrl.BCQ(data, hidden=(64, 64), seed=0).learn(3000))

served = fastrl.load("runs/battery", best=True)  # needs neither the environment nor its module
request = json.loads('{"price": [0.1], "charge": [0], "clock": [0.0, 1.0]}')
print(json.dumps({"kw": served.act(request).tolist()}))
