"""Adapters for the peer libraries. An adapter takes a job's input and returns the call to time."""

from functools import partial

import numpy as np
import openturns as ot
import pyvinecopulib as pv
import rcopula
import rscopulas
from statsmodels.distributions.copula import api as sm

import sklar
from sklar.numerics.parallel.threads import get_thread_count

FAMILIES = ["Gaussian", "Student", "Clayton", "Gumbel", "Frank", "Joe"]


def build_peer_models(copula):
    family, dim, values = type(copula).__name__, copula.dim, list(copula.params.values())
    if family == "Gaussian":
        upper, matrix = copula.corr[np.triu_indices(dim, 1)], ot.CorrelationMatrix(copula.corr.tolist())
        return {
            "rcopula": rcopula.GaussianCopula(upper, dim, "un"),
            "rscopulas": rscopulas.GaussianCopula.from_params(copula.corr),
            "statsmodels": sm.GaussianCopula(copula.corr, k_dim=dim),
            "openturns": ot.NormalCopula(matrix),
        }
    if family == "Student":
        upper, matrix = copula.corr[np.triu_indices(dim, 1)], ot.CorrelationMatrix(copula.corr.tolist())
        return {
            "rcopula": rcopula.StudentCopula(upper, dim, "un", df=copula.nu),
            "rscopulas": rscopulas.StudentTCopula.from_params(copula.corr, copula.nu),
            "statsmodels": sm.StudentTCopula(copula.corr, copula.nu, k_dim=dim),
            "openturns": ot.StudentCopula(copula.nu, matrix),
        }
    name = f"{family}Copula"
    models = {"rcopula": getattr(rcopula, name)(*values, dim=dim)}
    if family != "Joe":
        models["rscopulas"] = getattr(rscopulas, name).from_params(dim, *values)
        models["statsmodels"] = getattr(sm, name)(*values, k_dim=dim)
        models |= {"openturns": getattr(ot, name)(*values)} if dim == 2 else {}
    return models


def build_pair_models(copula):
    family, values = type(copula).__name__.lower(), list(copula.params.values())
    bicop = pv.Bicop.from_family(getattr(pv.BicopFamily, family), parameters=np.array(values)[:, None])
    return bicop, rscopulas.PairCopula.from_spec(family.replace("student", "student_t"), values)


def build_peer_evaluators(copula, method):
    def bind_columns(function):
        return lambda u: partial(function, *np.ascontiguousarray(u.T))

    def bind_rows(function, convert=np.asarray, **options):
        return lambda u: partial(function, convert(u), **options)

    names = {
        "logpdf": {
            "rcopula": "logpdf",
            "rscopulas": "log_pdf",
            "statsmodels": "logpdf",
            "openturns": "computeLogPDF",
        },
        "cdf": {"rcopula": "cdf", "statsmodels": "cdf", "openturns": "computeCDF"},
    }.get(method, {})
    models = build_peer_models(copula)
    calls = {
        peer: bind_rows(getattr(models[peer], name), ot.Sample if peer == "openturns" else np.asarray)
        for peer, name in names.items()
        if peer in models
    }
    if copula.dim == 2:
        bicop, pair = build_pair_models(copula)
        function = {"logpdf": lambda u, **options: np.log(bicop.pdf(u, **options)), "cdf": bicop.cdf}.get(
            method, bicop.hinv1
        )
        for threads in {1, get_thread_count()}:
            calls[f"pyvinecopulib ×{threads}"] = bind_rows(function, np.asfortranarray, num_threads=threads)
        if method != "cdf":
            calls["rscopulas pair"] = bind_columns(
                pair.log_pdf if method == "logpdf" else pair.inv_second_given_first
            )
        if method == "h_inverse":
            calls["rcopula"] = bind_rows(lambda w: rcopula.inverse_rosenblatt(models["rcopula"], w)[:, 1])
    return calls


def build_peer_samplers(copula):
    names = {"rcopula": "rvs", "rscopulas": "sample", "statsmodels": "rvs", "openturns": "getSample"}
    calls = {peer: getattr(model, names[peer]) for peer, model in build_peer_models(copula).items()}
    if copula.dim == 2:
        calls["pyvinecopulib"] = build_pair_models(copula)[0].sample
    return {peer: partial(partial, call) for peer, call in calls.items()}


def build_peer_fitters(family, dim, is_accurate):
    """Build fit adapters. Each timed call returns a deferred accuracy check, so that the check is not timed."""
    family_class, is_elliptical = getattr(sklar, family), family in ("Gaussian", "Student")

    def check_parameters(values):
        if not is_elliptical:
            return is_accurate(family_class(float(values[0]), dim=dim))
        corr, upper = np.eye(dim), np.triu_indices(dim, 1)
        corr[upper] = corr[upper[::-1]] = values[: upper[0].size]
        return is_accurate(
            family_class(corr=corr, **({"nu": float(values[-1])} if family == "Student" else {}))
        )

    def fit_with_pyvinecopulib(u):
        controls = pv.FitControlsBicop([getattr(pv.BicopFamily, family.lower())], allow_rotations=False)
        return partial(check_parameters, pv.Bicop.from_data(u, controls).parameters.ravel())

    def fit_with_rcopula(u):
        start = getattr(rcopula, f"{family}Copula")(dim=dim, **({"dispstr": "un"} if is_elliptical else {}))
        return partial(check_parameters, rcopula.fit(start, u, estimate_variance=False).params)

    def fit_with_rscopulas(u):
        model = getattr(rscopulas, f"{family.replace('Student', 'StudentT')}Copula").fit(u).model
        if not is_elliptical:
            return partial(check_parameters, [model.theta])
        nu = [model.degrees_of_freedom] if family == "Student" else []
        return partial(check_parameters, [*np.asarray(model.correlation)[np.triu_indices(dim, 1)], *nu])

    calls = {"rcopula": fit_with_rcopula} if dim == 2 or not is_elliptical else {}
    calls |= {"pyvinecopulib": fit_with_pyvinecopulib} if dim == 2 else {}
    calls |= {"rscopulas": fit_with_rscopulas} if family != "Joe" else {}
    return {peer: partial(partial, call) for peer, call in calls.items()}


def build_peer_selectors():
    families = [getattr(pv.BicopFamily, name.lower()) for name in FAMILIES]
    controls = pv.FitControlsBicop(families, num_threads=get_thread_count())
    return {"pyvinecopulib": lambda u: partial(pv.Bicop.from_data, np.asfortranarray(u), controls)}
