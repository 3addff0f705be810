"""Compare estimators from Python, on a task with 16 factors and the joint critic."""

import rlgumbel

if __name__ == "__main__":  # Each run is a process of its own.
    summary = rlgumbel.compare(
        env="rlgumbel/Team-v0(factors=16)",
        estimators=["gumbel_st", "straight_through", "score_function"],
        critic="joint",
        seeds=5,
        steps=20_000,
        eval_episodes=100,
        out="runs/estimators",
    )
    print(summary[["arm", "iqm", "low", "high"]])
    print(rlgumbel.load_results("runs/estimators").gradients)
    print("To see the curves, run: tensorboard --logdir runs/estimators")
