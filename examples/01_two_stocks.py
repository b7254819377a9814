"""Two stocks with different margins, joined by a Gaussian copula; then the same copula with other margins."""

import matplotlib.pyplot as plt
from scipy import stats

import sklar

copula = sklar.Gaussian(0.2)
stocks = sklar.Joint(copula, [stats.t(16, 0.05, 1.2), stats.laplace(0.1, 1.5)], names=["A", "B"])

print("Ten days of returns, in per cent:", stocks.sample(10, rng=1234).round(4), sep="\n")
joint_probability = stocks.probability(upper={"A": -2, "B": -2})
independent_probability = stocks.probability(upper={"A": -2}) * stocks.probability(upper={"B": -2})
print(
    f"Both lose 2% or more on {joint_probability:.2%} of days; under independence, on {independent_probability:.2%}."
)

models = {
    "Normal margins": sklar.Joint(copula, [stats.norm(), stats.norm()], names=["A", "B"]),
    "Student and Laplace": stocks,
    "Weibull and Pareto": sklar.Joint(
        copula, [stats.weibull_min(0.8, 0.05, 1.2), stats.pareto(4, 0.1, 1.5)], names=["A", "B"]
    ),
}
figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for ax, (title, model) in zip(axes, models.items(), strict=True):
    returns, limits = model.sample(10_000, rng=888), model.quantile([0.0005, 0.995])
    tau = stats.kendalltau(returns["A"], returns["B"]).statistic
    ax.scatter(returns["A"], returns["B"], s=3, alpha=0.25, linewidths=0)
    ax.set(
        title=f"{title}: Kendall's tau {tau:.3f}", xlabel="A", ylabel="B", xlim=limits["A"], ylim=limits["B"]
    )
figure.suptitle("One copula: the shapes differ, and the ranks are the same")
figure.savefig("two_stocks.png")
