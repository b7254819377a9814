"""The default model: a stack of Gaussian mixture copulas, an additive model and boosted trees."""
