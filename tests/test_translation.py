"""Each translated operation against XLA's, on seeded inputs with all the awkward cases."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from imedrl_jax._kernels import UntranslatableError
from tests.kernels import assert_agrees, frame_bytes, kernel_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = "eq ne lt le gt ge max min"


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.versions),
        pytest.param("nvrtc", marks=pytest.mark.nvrtc),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def agrees(request):
    """Without a card, all that can be checked for one is that the kernel compiles."""

    def compiles(function, *arrays, **_):
        frame_bytes(kernel_of(function, *arrays)[0], "sm_80")

    with jax.default_device(request.getfixturevalue("gpu" if request.param == "gpu" else "cpu")):
        yield compiles if request.param == "nvrtc" else assert_agrees


def awkward(dtype):
    """Special values, and those at which a shift or a conversion changes its ways."""
    if dtype == "bool":
        return np.array([False, True])
    rng = np.random.default_rng(0)
    if dtype in FLOATS:
        edges = [0, 0.5, 1, 1.5, 2.5, 127.9, 128, 255.5, 256, 2**31, 2**32, 2**63, 2**64, np.inf]
        edges += [np.finfo(dtype).max, np.finfo(dtype).tiny, *rng.lognormal(0, 3, 6)]
        return np.array([np.nan, *edges, *-np.array(edges, float)]).astype(dtype)
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, info.bits - 1, info.bits, info.bits + 1, -1, -2, -7, info.max, info.min]
    edges = np.array([x % 2**64 for x in edges], np.uint64).astype(dtype)
    return np.r_[edges, rng.integers(info.min, info.max, 8, dtype)]


def combinations(dtype, count):
    return [x.ravel() for x in np.meshgrid(*[awkward(dtype)] * count)]


def each(names, module=lax):
    return lambda *x: {name: getattr(module, name)(*x) for name in names.split()}


def conversions(x):
    return {name: lax.convert_element_type(x, name) for name in ["bool", *INTEGERS, *FLOATS]}


def numbers(*shape, seed=0, rows=3):
    """Small whole ones, so that sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(1, 9, (rows, *shape)).astype("f4")


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_integers_and_booleans(dtype, agrees):
    binary, unary = f"{COMPARISONS} bitwise_and bitwise_or bitwise_xor", "bitwise_not"
    if dtype != "bool":
        binary += " add sub mul div rem shift_left shift_right_logical shift_right_arithmetic"
        unary += " neg sign clz population_count square" + " abs" * dtype.startswith("int")

    def function(x, y, z):
        three = lax.clamp(x, y, z) if dtype != "bool" else (), lax.select(x < y, y, z)
        return each(binary)(x, y), each(unary)(x), three, conversions(x), jnp.dot(x[None], y[None])

    agrees(function, *combinations(dtype, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_functions_of_floats(dtype, agrees):
    def function(x, y, z):
        rounded = [lax.round(x, way) for way in lax.RoundingMethod]
        unary = each("neg abs sign floor ceil is_finite")(x)
        binary = each(f"{COMPARISONS} add sub mul")(x, y)
        return unary, rounded, binary, lax.clamp(x, y, z), conversions(x)

    agrees(function, *combinations(dtype, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounded_functions_of_floats(dtype, agrees):
    unary = each("sqrt rsqrt exp expm1 log log1p sin cos tan tanh logistic square")
    binary = each("div rem pow atan2 nextafter")
    agrees(lambda x, y: (unary(x), binary(x, y)), *combinations(dtype, 2), ulps=8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_functions(dtype, agrees):
    """Both sides use one approximation, but XLA reorders its terms."""
    plain = each("cbrt arcsin arccos arctan sinh cosh arcsinh arctanh exp2 log2 log10", jnp)
    rare = each("erf erfc erfinv ndtr ndtri gammaln digamma i0e i1e expit logit", special)

    def function(x, y):
        pairs = each("gammainc gammaincc xlogy betaln rel_entr", special)(y, x)
        return plain(x), rare(x), pairs, jnp.logaddexp(x, y), special.betainc(y, y + 1, x)

    rng = np.random.default_rng(1)
    x = np.r_[rng.uniform(-1, 1, 200), rng.uniform(-6, 6, 100), 0, 1, np.nan, np.inf].astype(dtype)
    agrees(function, x, rng.uniform(0.1, 5, len(x)).astype(dtype), ulps=64, slack=1)


def test_bits_between_types_of_any_widths(agrees):
    def function(x):
        found = []
        for a, b in itertools.product(["uint8", "int16", "uint32", "int64"], repeat=2):
            given = x.astype(a)[:, : max(1, np.dtype(b).itemsize // np.dtype(a).itemsize)]
            found.append(lax.bitcast_convert_type(given, b))
        halves = lax.bitcast_convert_type(x.astype(float), "uint32")
        return found, halves, lax.bitcast_convert_type(halves[::-1], float)

    agrees(function, np.random.default_rng(0).integers(-(2**62), 2**62, (3, 5, 8)))


SHAPES = [(2, 1, 3), (4, 6, 9), (3, 0, 2)]
shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)


@shapes
def test_views_and_constants(shape, agrees):
    table = np.where(numbers(*shape)[0] > 6, np.nan, -numbers(*shape, seed=1)[0])

    def function(x):
        margins = [(1, 2, 1), (-1, 1, 0), (0, -1, 2)]
        lazy = (x + 1).transpose(2, 0, 1)
        return (
            [lazy.reshape(shape), lazy.ravel()[::2], lazy[:, None], x.ravel()[::-1].reshape(shape)],
            [
                x[::-1, :, ::-2],
                x[1:, ::2, -1:],
                jnp.broadcast_to(x[:, None], (shape[0], 3, *shape[1:])),
            ],
            [jnp.concatenate([x, -x[:, :0], x * x], 1), jnp.roll(x, 2, 2), jnp.tile(x, (2, 1, 1))],
            [lax.pad(x, x.sum(), margins), lax.broadcasted_iota("uint8", shape, 2)],
            [table * x, np.isnan(table) ^ (x > 3), np.full(shape, 2**64 - 1, "u8"), table.T > -4],
            [np.arange(x.size).reshape(shape) + -(2**63), jnp.full(shape, -(2**63)), jnp.tril(x)],
        )

    agrees(function, numbers(*shape))


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_slices_at_any_start(dtype, agrees):
    starts = combinations(dtype, 2)

    def function(x, i, j):
        read = functools.partial(lax.dynamic_slice, allow_negative_indices=False)
        write = functools.partial(lax.dynamic_update_slice, allow_negative_indices=False)
        windows = [read(x, (i, j), shape) for shape in [(1, 1), (2, 3), (4, 5), (0, 2), (1, 5)]]
        return windows, [write(x, -window, (j, i)) for window in windows]

    agrees(function, numbers(4, 5, rows=len(starts[0])), *starts)


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_gathers_and_scatters_with_indexes_out_of_range(mode, count, agrees):
    rng = np.random.default_rng(count)
    indexes = rng.choice([-(2**31), -7, -1, 0, 1, 2, 3, 4, 5, 2**31 - 1], (2, 40, count))

    def function(x, i, j):
        places = [i, (i, j), (slice(None), i), (i, slice(1, 3), j), (i[:, None], 1, j[None])]
        found = []
        for place, way in zip(places, ["add", "multiply", "min", "max", "subtract"], strict=True):
            part = x.at[place].get(mode=mode, fill_value=2)
            found += [part, getattr(x.at[place], way)(part[::-1], mode=mode)]
            found.append(x.at[place].set(-1, mode=mode))
        rows = jnp.broadcast_to(i, (len(x), count)) + jnp.arange(len(x))[:, None]
        batched = jax.vmap(lambda a, k: (a.at[k].get(mode=mode), a.at[k].add(1, mode=mode)))
        along = jnp.take_along_axis(x[:, 0].T, rows.T[:1], 0, mode=mode) if count else ()
        return found, batched(x, rows), along, jnp.bincount(i, length=4)

    agrees(function, numbers(4, 5, 3, rows=40), *indexes.astype("i4"))


def test_a_window_that_is_partly_outside(agrees):
    def function(x, starts):
        axes = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        written = lax.scatter_add(x, starts, jnp.ones((3, 2, 3), x.dtype), axes)
        return written, lax.gather(
            x, starts, lax.GatherDimensionNumbers((0, 2), (), (1, 0)), (2, 3)
        )

    starts = np.random.default_rng(0).integers(-2, 6, (50, 3, 2))
    agrees(function, numbers(4, 5, rows=50), starts)


@shapes
def test_reductions(shape, agrees):
    def function(x, holes):
        found = []
        for axis in None, 0, 1, 2, (0, 2):
            found += [x.sum(axis), (x > 2).all(axis), (x > 7).any(axis), x.astype(int).prod(axis)]
            found += [holes.max(axis, initial=-np.inf), holes.min(axis, initial=np.inf)]
        for axis, backwards in itertools.product(range(3) if x.size else (), (False, True)):
            found += [lax.cumsum(x, axis, backwards), lax.cummax(holes, axis, backwards)]
            found += [
                lax.cumprod(x.astype(int), axis, backwards),
                holes.argmin(axis),
                x.argmax(axis),
            ]
        for window, strides, padding, gaps, spread in [
            ((2, 1, 3), (1, 2, 2), ((1, 0), (0, 0), (2, 3)), (1, 1, 1), (1, 1, 1)),
            ((1, 2, 2), (2, 1, 1), ((0, 1), (2, 2), (-1, 4)), (2, 1, 3), (1, 2, 2)),
            ((1, 1, 3), (1, 1, 1), ((0, 0), (0, 0), (1, 1)), (1, 1, 1), (1, 1, 1)),
        ][: 3 * bool(x.size)]:
            found.append(lax.reduce_window(x, 0.0, lax.add, window, strides, padding, gaps, spread))
        return found

    x = numbers(*shape)
    agrees(function, x, np.where(numbers(*shape, seed=1) > 7, np.nan, x))


@shapes
def test_sorts_are_stable_with_nan_last(shape, agrees):
    def function(x, y):
        found = [(jnp.sort(x, k), jnp.argsort(x, k, descending=k == 1)) for k in range(3)]
        top = lax.top_k(x, min(2, shape[2]))
        return found, top, lax.sort((y, x, -y), 0, num_keys=2), jnp.searchsorted(jnp.arange(5.0), x)

    values = np.array([np.nan, -np.inf, -1, -0.0, 0, 1, 2, np.inf], "f4")
    agrees(function, values[numbers(*shape).astype(int) - 1], numbers(*shape, seed=1))


def test_a_sort_of_many_of_the_kernels_own_arguments(agrees):
    agrees(lambda *x: lax.sort(x, num_keys=len(x)), *(numbers(5, seed=k) for k in range(12)))


@shapes
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_products(shape, dtype, agrees):
    forms = (
        "ijk,ijk-> ijk,ljk->il ijk,ijl->ikl ijk,lmk->kilmj ijk,ijk->j ijk,lmn->ijklm ijk,ilk->ilj"
    )

    def function(x, y):
        wide = lax.dot(x[0].T, y[0], preferred_element_type="f8" if dtype in FLOATS else "i4")
        return [jnp.einsum(form, x, y + 1) for form in forms.split()], wide

    agrees(function, *(numbers(*shape, seed=k).astype(dtype) * 9 for k in (0, 1)))


def test_convolutions(agrees):
    def function(x, w):
        axes, general = ("HCNW", "WIHO", "CWNH"), lax.conv_general_dilated
        return (
            [jnp.convolve(x.ravel(), w[0, 0, 0], mode) for mode in ("full", "same", "valid")],
            general(x, w, (2, 1), ((1, 2), (-1, 3)), (1, 2), (2, 1), axes, feature_group_count=2),
        )

    agrees(function, numbers(5, 4, 2, 6), numbers(3, 2, 2, 6))


@pytest.mark.parametrize("size", [1, 5])
def test_linear_solvers(size, agrees):
    def function(a, b):
        found = [jnp.linalg.solve(a, b), jnp.linalg.inv(a), jnp.linalg.slogdet(a)]
        found.append(jnp.tril(jnp.linalg.cholesky(jnp.stack([a[0] @ a[0].T, -a[1] @ a[1].T]))))
        for flags in itertools.product((False, True), repeat=4):
            way = dict(
                zip(("left_side", "lower", "transpose_a", "unit_diagonal"), flags, strict=True)
            )
            found.append(lax.linalg.triangular_solve(a, b if flags[0] else b.mT, **way))
        return found

    rng = np.random.default_rng(size)
    a = rng.uniform(-1, 1, (5, 2, size, size)) / size + 2 * np.eye(size)
    agrees(function, a, rng.normal(size=(5, 2, size, 2)), ulps=16, slack=1)


def test_random_draws(agrees):
    def function(key):
        random, shape = jax.random, jnp.array([0.3, 40])
        return [
            *(random.bits(key, (3,), x) for x in ("uint8", "uint64")),
            *(getattr(random, x)(key, (3,)) for x in ("uniform", "normal", "gumbel")),
            *(getattr(random, x)(key, shape) for x in ("dirichlet", "categorical")),
            random.randint(key, (20,), -5, 2**31 - 1),
            random.permutation(key, 19),
            random.multivariate_normal(key, shape, jnp.eye(2) + 1),
        ]

    agrees(function, jax.random.split(jax.random.key(0), 30), ulps=256, slack=1)


def random_program(rng, shape, depth):
    """Three arrays to three, by updates, views, loops and branches that share what they can."""

    def statement():
        kind, (a, b, c) = rng.integers(12 if depth else 9), rng.integers(1, 5, 3)
        one, other = (random_program(rng, shape, depth - 1) for _ in "12") if kind > 8 else (0, 0)

        def run(pool):
            x, y, z = (pool[-k % len(pool)] for k in (a, b, c))
            i, outer = y[0, 1] % shape[0], pool[(a + b) % len(pool)]
            return [
                lambda: [x.at[i].set(y[i - 1] + 1)],
                lambda: [lax.dynamic_update_slice(x, x[1:, 1:], (i, i))],
                lambda: [x.at[z[0] % 7, 1].add(y[1])],
                lambda: [x + 3 * y],
                lambda: [x[::-1] - y],
                lambda: [x.ravel().at[i].add(1).reshape(shape)],
                lambda: [x.T.reshape(shape) if a > 2 else x[:, ::-1]],
                lambda: [x + y.sum(0, y.dtype)[None] + z[i][None]],
                lambda: [jnp.where(i > 0, x, y)],
                lambda: lax.fori_loop(0, i, lambda _, now: one(*now, outer)[:2], [x, y]),
                lambda: lax.fori_loop(0, 2, lambda _, now: one(*now), [x, y, z]),
                lambda: lax.switch(
                    i - 1, [one, lambda *now: [now[0], outer, now[1]], other], x, y, z
                ),
            ][kind]()

        return run

    statements, picks = [statement() for _ in range(rng.integers(1, 5))], rng.integers(1, 5, 3)

    def program(*pool):
        for run in statements:
            pool = (*pool, *run(pool))
        return [pool[-k % len(pool)] for k in picks]

    return program


@pytest.mark.parametrize("shape", [(3, 3), (4, 5), (24, 20)], ids=str)
def test_updates_in_place_never_disturb_another_value(shape, agrees):
    rng = np.random.default_rng([1, *shape])
    programs = [random_program(rng, shape, 2) for _ in range(10)]
    arrays = rng.integers(-99, 99, (3, 6, *shape), "i4")
    agrees(lambda *x: [f(*(y + k for y in x)) for k, f in enumerate(programs)], *arrays)


def test_long_chains_of_operations(agrees):
    def function(x):
        for k in range(400):
            x = (x * x + k if k % 2 else x[::-1]) ^ 5
        return x

    agrees(function, numbers(20).astype("i4"))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: jnp.linalg.eigvalsh(x), "eigh"),
        (lambda x: jnp.fft.rfft(x).real, "complex"),
        (lambda x: x.astype("bfloat16") + 1, "bf16"),
        (lambda x: lax.reduce_precision(x, 5, 10), "reduce_precision"),
        (lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"), "pure_callback"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "debug"),
        (lambda x: jax.random.uniform(jax.random.key(x[0, 0].astype(int), impl="rbg")), "rng_bit"),
    ],
)
def test_what_has_no_translation_is_named(function, name):
    with pytest.raises(UntranslatableError, match=name):
        kernel_of(function, numbers(3, 3))
