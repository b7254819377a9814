import json
import struct
import subprocess
import sys
from typing import Any

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import sklar
from sklar.io.models import to_json
from sklar.margins import KernelDensity, Rounded, as_margin
from sklar.values import Value, frozen


@frozen
class Container(Value):
    content: Any


def round_trip(content):
    return sklar.load(to_json(Container(content)), families=[Container]).content


def test_margin_opens_in_a_fresh_process_without_heavy_imports(tmp_path):
    sklar.save(Rounded(KernelDensity.fit([1, 2, 4, 8]), 0.5), tmp_path / "m.json")
    code = (
        "import sklar, sys; print(sklar.load(sys.argv[1]).step, "
        "{'pandas', 'scipy.stats', 'sklearn', 'numba'} & set(sys.modules))"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "m.json"], capture_output=True, text=True
    )
    assert process.stdout == "0.5 set()\n"


@given(st.floats())
def test_floats_round_trip_bit_for_bit(x):
    assert np.isnan(round_trip(x)) if np.isnan(x) else struct.pack("d", round_trip(x)) == struct.pack("d", x)


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "u8", "i8", "f2", "f4", "f8", ">f8", "U3"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_keep_their_values_shape_and_type(array):
    loaded = round_trip(array.T)
    np.testing.assert_array_equal(loaded, array.T)
    assert (loaded.shape, loaded.dtype.type) == (array.T.shape, array.dtype.type)


def test_files_are_strict_json():
    special_values = (np.inf, np.array([-np.inf, np.nan, -0.0]))
    json.loads(to_json(Container(special_values)), parse_constant=pytest.fail)
    assert repr(round_trip(special_values)) == repr(special_values)


def test_labels_keep_their_types():
    labels = ("a", "1", "inf", "Größe \udc80\n", 1, 2**70, 2.0, True, None, ("a", 1))
    assert repr(round_trip(labels)) == repr(labels)
    assert repr(round_trip(dict.fromkeys(labels[1:], 0))) == repr(dict.fromkeys(labels[1:], 0))
    assert repr(round_trip(np.fromiter(labels, object)).tolist()) == repr(list(labels))
    assert repr(round_trip([np.int8(1), np.float32(0.5), np.True_, np.str_("x")])) == "(1, 0.5, True, 'x')"


def test_classes_are_saved_by_name():
    assert round_trip((Rounded, Container)) == (Rounded, Container)


def test_users_family_loads_only_when_it_is_passed():
    with pytest.raises(ValueError, match=r"'Container', a family that is not part of sklar.*families="):
        sklar.load(to_json(Container(1)))
    with pytest.raises(ValueError, match="families must list classes"):
        sklar.load(to_json(Container(1)), families=[Container(1)])


def test_user_family_is_distinct_from_built_in_of_same_name():
    user_class = type("Rounded", (Rounded,), {"__module__": __name__})
    both = Container((user_class(stats.norm()), Rounded(stats.norm())))
    assert tuple(map(type, sklar.load(to_json(both), families=[Container, user_class]).content)) == (
        user_class,
        Rounded,
    )


class UserNormal(type(stats.norm)):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Container((1, lambda x: x)), r"model.content\[1\] is a function"),
        (Container(np.exp), "is a function"),
        (Container(pd.Timestamp(0)), "is of type Timestamp"),
        (Container(np.datetime64(0, "ns")), "is of type datetime64"),
        (Container(UserNormal(name="norm")()), "functions of your own"),
        (Container(stats.make_distribution(UserNormal(name="norm"))()), "functions of your own"),
        (Container(type(stats.norm)(a=0, name="norm")()), "functions of your own"),
        ("model.json", "Cannot save a str"),
        (type("Fit", (), {"model": None})(), "save its .model"),
    ],
)
def test_failed_save_keeps_the_existing_file(tmp_path, model, message):
    (path := tmp_path / "m.json").write_text("old")
    with pytest.raises(ValueError, match=message):
        sklar.save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_unloadable_model_is_not_saved():
    @frozen
    class IncompleteState(Container):
        def _state(self):
            return {}

    with pytest.raises(ValueError, match=r"Cannot save.*'content'"):
        to_json(IncompleteState(1))
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    with pytest.raises(ValueError, match="nested deeper"):
        to_json(Container(cyclic_list))


def test_every_old_style_family_keeps_its_parameters():
    for name, shapes in [*distcont, *distdiscrete]:
        if isinstance(name, str):
            loaded = round_trip(getattr(stats, name)(*shapes, loc=2))
            assert loaded.dist.name == getattr(stats, name).name
            np.testing.assert_equal([*loaded.args, *loaded.kwds.values()], [*shapes, 2], err_msg=name)


def make_stable_s0():
    distribution = stats.levy_stable(1.5, 0.8)
    distribution.dist.parameterization = "S0"
    return distribution


Gamma = stats.make_distribution(stats.gamma)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: stats.t(4, 1, 2),
        lambda: stats.norm,
        lambda: stats.gamma([[1.0], [2.0]], scale=np.array([1.0, 2, 3])),
        lambda: stats.poisson(3, loc=-1),
        lambda: stats.rv_discrete(values=([1, 2.5], [0.3, 0.7])),
        lambda: stats.rv_histogram(([1, 3], [0, 1, 3]), density=False)(loc=-1),
        make_stable_s0,
        lambda: stats.truncate(stats.Normal(mu=np.arange(12)[:, None] / 7, sigma=1), lb=0),
        lambda: stats.exp(np.arange(1, 13)[:, None] / 7 * stats.Normal() - 1 / 3),
        lambda: stats.truncate(stats.Normal(), lb=0) ** 2,
        lambda: stats.truncate(stats.Normal(), ub=1) + 1,
        lambda: (1 / 3) ** (2 * stats.Normal()),
        lambda: stats.Binomial(n=5, p=1 / 3),
        stats.Logistic,
        lambda: 1 / stats.exp(stats.Normal()) + 1,
        lambda: 3 * stats.Normal() ** 2,
        stats.Normal,
        lambda: stats.Normal(mu=[1, 2, 3], sigma=2),
        lambda: stats.Uniform(a=0, b=3),
        lambda: Gamma(a=2),
        lambda: 4 - 2 * Gamma(a=2),
        lambda: stats.truncate(2 * stats.Normal() + 1, lb=0),
        lambda: stats.order_statistic(stats.Normal(), r=2, n=5),
        lambda: stats.Mixture([stats.Normal(), Gamma(a=2)], weights=[0.3, 0.7]),
        lambda: stats.abs(stats.Normal()),
        lambda: stats.exp(stats.Normal()),
        lambda: stats.log(Gamma(a=2)),
        lambda: 2 / Gamma(a=2),
        lambda: stats.Normal(mu=1, sigma=1) ** 2,
        lambda: stats.Normal() ** 3,
        lambda: 0.5 ** stats.Normal(),
    ],
)
def test_scipy_margins_round_trip(factory):
    margin = as_margin(factory())
    loaded, x = sklar.load(to_json(margin)), np.array([0.4, 1.0, 2.5])
    np.testing.assert_allclose(loaded.cdf(x), margin.cdf(x), rtol=1e-15)
    assert (loaded.kind, loaded.batch_shape) == (margin.kind, margin.batch_shape)
