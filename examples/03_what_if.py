"""What-if questions about storms on a river: rain, peak flow, tide, and the number of homes flooded."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import sklar

copula = sklar.Vine(
    [
        [(0, 1, sklar.Gumbel(2.5)), (1, 3, sklar.Gumbel(2)), (2, 3, sklar.Gaussian(0.5))],
        [(0, 3, sklar.Independence()), (1, 2, sklar.Frank(-2))],
    ]
)
margins = {
    "rain": stats.gamma(3, scale=15),  # mm
    "flow": stats.genextreme(-0.15, 300, 90),  # m³/s
    "tide": stats.norm(1.2, 0.35),  # m
    "homes": stats.nbinom(0.4, 0.03),
}
storms = sklar.Joint(copula, list(margins.values()), names=list(margins))

forecast = {"rain": 120, "tide": (1.6, None)}
print("Storms with 120 mm of rain on a tide above 1.6 m:", storms.sample(5, rng=0, given=forecast), sep="\n")
print(storms.quantile([0.05, 0.5, 0.95], given=forecast).round(1))
unconditional, conditional = (
    storms.probability(lower={"homes": 100}, given=given) for given in (None, forecast)
)
print(f"More than 100 homes flood in {unconditional:.1%} of all storms, and in {conditional:.1%} of these.\n")

for kind in ["or", "kendall", "and"]:
    years = storms.return_period({"flow": 900, "tide": 2.0}, kind, events_per_year=4)
    print(f"Return period of 900 m³/s with a 2 m tide ({kind}): {years:.0f} years")

print("\nThe loss, at 40 a home and 1 for each m³/s:")
print(storms.risk({"homes": 40, "flow": 1}, level=[0.95, 0.99]))

incomplete = storms.sample(3, rng=1).assign(flow=np.nan)
print("\nThe gauge failed in three storms:", storms.impute(incomplete).round(1), sep="\n")

rain = np.linspace(5, 160, 32)
low, median, high = storms.marginal(["rain", "flow"]).quantile([0.05, 0.5, 0.95], {"rain": rain})[..., 1]
all_storms, forecast_storms = storms.sample(3000, rng=2), storms.sample(300, rng=3, given=forecast)
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.scatter(all_storms["rain"], all_storms["flow"], s=4, color="0.6")
left.fill_between(rain, low, high, alpha=0.25, label="5% to 95%")
left.plot(rain, median, label="median")
left.set(xlabel="rain (mm)", ylabel="flow (m³/s)", title="Flow given rain")
right.scatter(all_storms["flow"], all_storms["homes"], s=4, color="0.6", label="all storms")
right.scatter(forecast_storms["flow"], forecast_storms["homes"], s=6, color="C3", label="given the forecast")
right.set(xlabel="flow (m³/s)", ylabel="homes flooded", title="120 mm of rain on a tide above 1.6 m")
left.legend()
right.legend()
figure.savefig("what_if.png")
