"""Three programs serve nearly all tests, since each new one costs a long compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

from mp3d_jax.errors import Mp3dError
from mp3d_jax.placement import (
    Term,
    body_size,
    common_floor,
    focal_prior,
    place,
    place_clip,
    smooth_motion,
)

SIZE, CENTRE, PRIOR_FOCAL = (1920, 1080), np.array([959.5, 539.5]), 960 * np.sqrt(3)
PEOPLE, JOINTS, FEET = 3, 10, (0, 1)
SIZES = np.array([1.0, 0.7, 1.05])


def walkers(times, seed=0):
    """Poses of size 1, and their translations on a floor 1.4 m below a level camera."""
    rng = np.random.default_rng(seed)
    root = rng.uniform(-1, 1, (len(times), PEOPLE, JOINTS, 3)) * [0.4, 0.7, 0.3]
    root[..., FEET, 1] = 0.9, 0.6
    start = np.c_[[-1.5, 0.2, 1.5], 1.4 - 0.98 * SIZES, [4.0, 5.0, 7.0]]
    velocity = np.array([[0.5, 0, 1.0], [-0.5, 0, 0.5], [0.2, 0, -1.0]])
    return root, start + velocity * (times - times[0])[:, None, None]


def project(cam, focal, aspect=1.0, centre=CENTRE, distortion=(0, 0, 0, 0, 0)):
    """As OpenCV's manual writes it."""
    k1, k2, p1, p2, k3 = distortion
    x, y = cam[..., 0] / cam[..., 2], cam[..., 1] / cam[..., 2]
    r2 = x * x + y * y
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    u = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return np.stack([focal * u, focal * aspect * v], -1) + centre


def posed(root, translation, sizes=SIZES):
    return sizes[:, None, None] * root + translation[..., None, :]


def noisy(image, sd):
    return image + sd * np.random.default_rng(1).normal(size=image.shape)


def gap(estimate, metres, sd):
    """A user's term across people: the first two stand this far apart."""
    first, second = estimate.translation[..., 0, :], estimate.translation[..., 1, :]
    both = estimate.present[..., :2].all(-1)
    return both * (jnp.sqrt(((first - second) ** 2).sum(-1) + 1e-12) - metres) / sd


@pytest.fixture(scope="module")
def everything():
    """A clip with every term and a free camera: its arguments, and results with derivatives."""
    times = np.array([0.0, 0.1, 0.25, 0.3, 0.4, 0.55, 0.6])
    root, translation = walkers(times)
    distortion = np.array([-0.25, 0.08, 0.004, -0.003, -0.01])
    image = project(posed(root, translation), 1100, 1.03, CENTRE + 20, distortion)
    weights = np.random.default_rng(2).uniform(0.2, 0.5, image.shape[:-1])
    weights[3, 2] = weights[1, 0, FEET] = weights[2, 1, 0] = 0
    arguments = {
        "joints_image": noisy(image, 3),
        "joints_root": root,
        "weights": weights,
        "prior_log_focal": 7.2,
        "prior_log_focal_sd": 0.3,
        "principal_point": CENTRE,
        "principal_point_sd": 30.0,
        "aspect": 1.01,
        "log_aspect_sd": 0.05,
        "distortion": distortion,
        "frame_correlation": 0.2,
        "terms": [
            focal_prior(1000.0, 0.2),
            body_size([1.0, 0.8, 1.0], [0.02, 0.2, 0.06]),
            common_floor(FEET, reach=20.0),
            smooth_motion(times),
            Term(gap, {"metres": 2.0, "sd": 0.3}),
        ],
    }

    def outputs(arguments):
        result = place_clip(image_size=SIZE, **arguments)
        return jnp.append(jnp.log(result.focal), result.translation), result

    @jax.jit
    def program(arguments, cotangent):
        values, pull_back, result = jax.vjp(outputs, arguments, has_aux=True)
        return result, values @ cotangent, pull_back(cotangent)[0]

    def run(arguments, cotangent=None):
        cotangent = np.zeros(1 + translation.size) if cotangent is None else cotangent
        with jax.enable_x64():
            arguments = jax.tree.map(lambda x: np.asarray(x, float), arguments)
            return jax.device_get(program(arguments, cotangent))

    return jax.tree.map(lambda x: np.asarray(x, float), arguments), run, translation


def test_every_term_together_agrees_with_scipy(everything):
    a, run, truth = everything
    given, steps = a["weights"] > 0, a["terms"][3].params["steps"][:, None, None]
    present, once = given.any(-1), np.sqrt(1 + 6 * 0.2)

    def residuals(x):
        (log_f, log_aspect, cx, cy, tilt_x, tilt_z, height), sizes = x[:7], np.exp(x[7:10])
        t = truth.copy()
        t[present] = x[10:].reshape(-1, 3)
        cam, up = posed(a["joints_root"], t, sizes), np.array([tilt_x, -1, tilt_z])
        up /= np.linalg.norm(up)
        image = project(cam, np.exp(log_f), np.exp(log_aspect), [cx, cy], a["distortion"])
        feet = (cam[..., FEET, :] @ up + height) / sizes[:, None]
        share = np.exp(-feet / 0.03) * given[..., FEET]
        standing = share.any(-1)
        lowest = (share * feet).sum(-1)[standing] / share.sum(-1)[standing]
        position = t * [1, 1, np.exp(7.2 - log_f)] / sizes[:, None]
        velocity = np.diff(position, axis=0) / steps
        acceleration = np.diff(velocity, axis=0) / ((steps[1:] + steps[:-1]) / 2)
        distance = np.linalg.norm(position[1:-1], axis=-1, keepdims=True)
        ray, jitter = position[1:-1] / distance, distance / (steps[1:] * steps[:-1])
        along = np.vecdot(acceleration, ray)[..., None] / np.hypot(5, 5e-4 * jitter)
        motion = np.c_[along, np.cross(acceleration, ray) / np.hypot(5, 2e-5 * jitter)]
        priors = np.r_[
            (log_f - 7.2) / 0.3,
            (log_f - np.log(1000)) / 0.2,
            (log_aspect - np.log(1.01)) / 0.05,
            ([cx, cy] - CENTRE) / 30,
            np.log(sizes / [1, 0.8, 1]) / [0.02, 0.2, 0.06],
            (up - [0, -1, 0]) / 0.5,
            (height - 1.5) / 100,
        ]
        return np.r_[
            ((image - a["joints_image"]) * a["weights"][..., None]).ravel(),
            priors * once,
            (lowest - 0.08) / np.hypot(0.05, (lowest - 0.08) / 20),
            motion[present[2:] & present[1:-1] & present[:-2]].ravel(),
            (np.linalg.norm(t[:, 0] - t[:, 1], axis=-1) - 2) / 0.3,
        ]

    start = np.r_[7, 0, CENTRE, 0, 0, 1.4, np.log(SIZES), truth[present].ravel()]
    fit = least_squares(residuals, start, jac="3-point", x_scale="jac", xtol=1e-14, ftol=1e-14)
    r, _, _ = run(a)
    up = r.unknowns["floor_up"]
    ours = np.r_[np.log([r.focal, r.aspect]), r.principal_point, -up[::2] / up[1]]
    ours = np.r_[ours, r.unknowns["camera_height"], np.log(r.size), r.translation[present].ravel()]
    assert r.converged
    assert_allclose(ours, fit.x, rtol=1e-5, atol=1e-5)
    assert_allclose(r.cost, fit.cost, rtol=1e-6)
    assert_allclose(np.linalg.norm(up), 1, rtol=1e-6)

    # What the frames share is less certain than if they were independent, by the factor `once`.
    covariance = np.linalg.inv(fit.jac.T @ fit.jac)
    shared = covariance[:, :10] @ np.linalg.solve(covariance[:10, :10], covariance[:10])
    sd = np.sqrt(np.diag(covariance + (once**2 - 1) * shared))
    assert_allclose(r.log_focal_sd, sd[0], rtol=1e-3)
    assert_allclose(r.depth_sd[present], sd[12::3], rtol=0.02)  # Ours is the centroid's.


@pytest.mark.parametrize("output", ["focal", "translations"])
def test_gradients_of_every_argument_agree_with_finite_differences(everything, output):
    arguments, run, truth = everything
    rng = np.random.default_rng(3)
    cotangent = np.r_[output == "focal", rng.normal(size=truth.size) * (output != "focal")]
    gradients = jax.tree.leaves_with_path(run(arguments, cotangent)[2])
    leaves, tree = jax.tree.flatten(arguments)
    for i, (path, gradient) in enumerate(gradients):
        step = 1e-5 * rng.normal(size=gradient.shape) * leaves[i]
        above, below = (
            run(tree.unflatten([*leaves[:i], leaves[i] + d, *leaves[i + 1 :]]), cotangent)[1]
            for d in (step, -step)
        )
        expected, name = (above - below) / 2, jax.tree_util.keystr(path)
        assert_allclose((gradient * step).sum(), expected, rtol=1e-3, atol=2e-10, err_msg=name)
        assert gradient.any() != ("unknowns" in name), name  # A first guess has no effect.


def test_partly_known_cameras_keep_what_is_known(everything):
    arguments, run, truth = everything
    cam = posed(arguments["joints_root"], truth)
    exact = arguments | {
        "joints_image": project(cam, 1100, 1.03, CENTRE + 20, arguments["distortion"]),
        "weights": 1e3 * arguments["weights"],
    }
    r, _, _ = run(exact | {"prior_log_focal": np.log(1100), "prior_log_focal_sd": 0})
    assert_allclose([r.focal, r.log_focal_sd], [1100, 0], rtol=1e-12)
    assert_allclose([r.aspect, *r.principal_point], [1.03, *CENTRE + 20], rtol=1e-5)
    r, _, _ = run(exact | {"principal_point": CENTRE + 20, "principal_point_sd": 0})
    assert_array_equal(r.principal_point, CENTRE + 20)
    assert_allclose([r.focal, r.aspect], [1100, 1.03], rtol=1e-5)


def unruly(estimate, loop, rigid):
    path = estimate.translation
    return loop * (path[0] - path[-1]), rigid * jnp.diff(path, 2, axis=0)


def place_walkers(times, image, root, terms=None, loop=0.0, rigid=0.0):
    """In float32, with estimated noise. Terms that are not named are made powerless."""
    powerless = {
        "size": body_size(SIZES, np.zeros(PEOPLE)),
        "floor": common_floor(FEET, sd_m=np.inf),
        "motion": smooth_motion(times, np.inf),
        "unruly": Term(unruly, {"loop": loop, "rigid": rigid}, across_people=False),
    }
    return place_clip(image, root, SIZE, terms=list((powerless | (terms or {})).values()))


def clip(fps, noise=3.0):
    times = 1.7e9 + np.arange(40) / fps
    root, translation = walkers(times)
    return times, noisy(project(posed(root, translation), 1200), noise), root, translation


def test_powerless_terms_give_the_plain_result():
    times, image, root, _ = clip(30)
    ours, plain = place_walkers(times, image, root), place_clip(image, root, SIZE)
    assert ours.converged
    assert_allclose(ours.translation / SIZES[:, None], plain.translation, atol=1e-3)
    assert_allclose(ours.depth_sd / SIZES, plain.depth_sd, rtol=1e-3)
    for name in ("focal", "log_focal_sd", "noise"):
        assert_allclose(getattr(ours, name), getattr(plain, name), rtol=1e-3)


@pytest.mark.parametrize("fps", [30, 120])
def test_smoothing_helps_and_shrinks_neither_people_nor_the_lens(fps):
    times, image, root, truth = clip(fps)
    image[10:14, 0] = np.nan
    terms = {"size": body_size(SIZES, np.full(PEOPLE, 0.06))}
    rough = place_walkers(times, image, root, terms)
    smooth = place_walkers(times, image, root, terms | {"motion": smooth_motion(times)})
    assert smooth.converged
    jitter = [np.std(r.translation[:, 1:, 2] - truth[:, 1:, 2], 0).mean() for r in (rough, smooth)]
    assert jitter[1] < 0.6 * jitter[0]
    assert_allclose(smooth.size, SIZES, rtol=1e-3)
    assert_allclose(smooth.focal, rough.focal, rtol=3e-3)


@pytest.mark.parametrize("noise", [0.0, 3.0])
def test_the_floor_brings_a_child_forward(noise):
    times, image, root, truth = clip(30, noise)
    terms = {"size": body_size(1 + np.zeros(PEOPLE), [0.06, 0.3, 0.06])}
    assert place_walkers(times, image, root, terms).translation[0, 1, 2] > 1.35 * truth[0, 1, 2]
    result = place_walkers(times, image, root, terms | {"floor": common_floor(FEET)})
    assert result.converged
    assert_allclose(result.translation[..., 2], truth[..., 2], rtol=0.07)
    assert_allclose(result.unknowns["floor_up"], [0, -1, 0], atol=0.02)


@pytest.mark.parametrize(("fps", "farther_m"), [(60, 15), (240, 0), (240, 15)])
def test_poor_joints_converge_far_away_and_at_high_frame_rates(fps, farther_m):
    times, _, root, truth = clip(fps)
    for rng in map(np.random.default_rng, range(3)):
        image = noisy(project(posed(root, truth + np.array([0, 0, farther_m])), 1200), 3)
        image += rng.normal(0, 80, image.shape) * (rng.random(image.shape) < 0.02)
        image[rng.random(image.shape[:3]) < 0.2] = np.nan
        image[rng.random(image.shape[:2]) < 0.05] = np.nan
        terms = {"size": body_size(np.ones(PEOPLE), [0.06, 0.3, 0.06])}
        terms |= {"floor": common_floor(FEET), "motion": smooth_motion(times)}
        assert place_walkers(times, image, rng.normal(root, 0.05), terms).converged


def test_what_the_solver_cannot_do_is_not_called_converged():
    times, image, root, _ = clip(30)
    assert not place_walkers(times, image, root, loop=10.0).converged  # Beyond 3 frames.
    assert not place_walkers(times, image, root, rigid=1e6).converged
    broken = place_walkers(times, image, root, loop=np.nan)
    assert not broken.converged
    assert np.isfinite(broken.translation).all()


def test_degenerate_scenes_have_finite_results_and_gradients():
    root, translation = walkers(np.zeros(10))
    distortion, ones = np.array([[-0.3, 0.1, 0.0, 0.0, 0.0]]), np.ones(PEOPLE)
    translation[..., 1] = 1.4 - 0.98
    image = project(posed(root, translation, ones), 1000, distortion=distortion[0])
    image[0] = np.nan  # Nobody.
    image[1, :, 1:] = np.nan  # One joint each.
    image[2, 1:] = image[2, :, 2:] = np.nan  # No equation to spare.
    root[3, ..., :2], image[3] = 0, CENTRE  # Along the optical axis.
    image[4] = project(posed(root[4], np.array([0, 0, 4.0]), ones), 1000)  # All on the axis.
    root[5, 2] *= -1  # Upside down.
    root[6, 2] = image[7, 2] = np.nan  # Padding.
    image[8, :, 5] += 150  # Outliers. The last scene is exact.
    metres = float(np.linalg.norm(translation[0, 0] - translation[0, 1]))

    def total(image, root, metres):
        terms = [body_size(), common_floor(FEET), lambda estimate: gap(estimate, metres, 0.1)]
        r = place(image, root, SIZE, loss="robust", distortion=distortion, terms=terms)
        return r.focal.sum() + r.translation.sum() + r.cost.sum(), r

    gradients, result = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(image, root, metres)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((gradients, result)))
    assert_array_equal(result.converged, True)
    assert gradients[2] != 0
    assert_array_equal(gradients[0][0], 0)
    assert_allclose(result.focal[:2], PRIOR_FOCAL, rtol=1e-6)
    assert_allclose(result.focal[6:], 1000, rtol=1e-3)
    assert_allclose(result.translation[6:, :2], translation[6:, :2], atol=5e-3)


@pytest.mark.parametrize("shape", [(0, 2), (4, 0)])
def test_clips_without_frames_or_people_trace(shape):
    terms = [body_size(), common_floor([0]), smooth_motion(np.arange(shape[0])), lambda e: e.focal]
    joints = np.zeros((*shape, 5, 2)), np.zeros((*shape, 5, 3))
    result = jax.eval_shape(lambda: place_clip(*joints, SIZE, terms=terms))
    assert result.translation.shape == (*shape, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"terms": ["floor"]}, "a Term or a function"),
        (lambda: {"terms": [common_floor([0]), common_floor([1])]}, "declared once"),
        (lambda: {"terms": [common_floor([5])]}, "among 5 joints"),
        (lambda: {"terms": [body_size([1, 1])]}, r"\(3,\) for mean, received \(2,\)"),
        (lambda: {"terms": [smooth_motion([0, 1, 2])]}, "expected 2 times, received 3"),
        (lambda: {"distortion": np.zeros(14)}, "4, 5, 8 or 12"),
    ],
)
def test_bad_terms_are_explained(change, message):
    with pytest.raises(Mp3dError, match=message):
        place_clip(np.zeros((2, 3, 5, 2)), np.zeros((2, 3, 5, 3)), SIZE, **change())
